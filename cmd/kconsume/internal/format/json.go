package format

import (
	"encoding/base64"
	"encoding/binary"
	"slices"
	"strconv"
	"unicode"
	"unicode/utf8"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// JSON prints each record as an object on a line, and loses nothing: bytes are
// null, a string if they are UTF-8, or else {"base64": "…"}. Every control
// character is escaped, so the output is also safe on a terminal.
//
// It is written out because encoding/json replaces bytes that are not UTF-8, and
// allocates for each record.
func JSON() Format {
	var current kconsumer.TopicPartition
	var prefix []byte // the same for all records of current
	return func(out []byte, r *kconsumer.Record) []byte {
		if r.Partition != current.Partition || r.Topic != current.Topic || prefix == nil {
			current = r.TopicPartition()
			prefix = appendBytes(append(prefix[:0], `{"topic":`...), []byte(r.Topic))
			prefix = strconv.AppendInt(append(prefix, `,"partition":`...), int64(r.Partition), 10)
			prefix = append(prefix, `,"offset":`...)
		}
		out = strconv.AppendInt(append(out, prefix...), r.Offset, 10)
		out = strconv.AppendInt(append(out, `,"timestamp":`...), r.Timestamp, 10)
		if r.DeliveryCount > 0 {
			out = strconv.AppendInt(append(out, `,"delivery_count":`...), int64(r.DeliveryCount), 10)
		}
		if r.LogAppendTime {
			out = append(out, `,"timestamp_type":"append","key":`...)
		} else {
			out = append(out, `,"timestamp_type":"create","key":`...)
		}
		out = appendNullable(out, r.Key)
		out = appendNullable(append(out, `,"value":`...), r.Value)
		out = appendHeaderList(append(out, `,"headers":[`...), r.Headers)
		return append(out, "]}\n"...)
	}
}

func appendHeaderList(out []byte, headers kconsumer.Headers) []byte {
	start := len(out)
	for key, value := range headers.All() {
		if len(out) > start {
			out = append(out, ',')
		}
		out = appendBytes(append(out, `{"key":`...), []byte(key))
		out = appendNullable(append(out, `,"value":`...), value)
		out = append(out, '}')
	}
	return out
}

func appendNullable(out, data []byte) []byte {
	if data == nil {
		return append(out, "null"...)
	}
	return appendBytes(out, data)
}

func appendBytes(out, data []byte) []byte {
	if !utf8.Valid(data) {
		return append(base64.StdEncoding.AppendEncode(append(out, `{"base64":"`...), data), `"}`...)
	}
	out = append(out, '"')
	for {
		out, data = appendFastPath(out, data)
		if len(data) == 0 {
			return append(out, '"')
		}
		out, data = appendSlowPath(out, data)
	}
}

// byteEncoding is how a byte is written in a JSON string. A length of zero means that
// the byte needs appendSlowPath.
type byteEncoding struct{ text, length uint16 }

var byteEncodings = func() (table [256]byteEncoding) {
	for b := ' '; b <= 0xff; b++ {
		table[b] = byteEncoding{uint16(b), 1}
	}
	for b, letter := range map[byte]uint16{'"': '"', '\\': '\\', '\n': 'n', '\r': 'r', '\t': 't'} {
		table[b] = byteEncoding{'\\' | letter<<8, 2}
	}
	// DEL, and the first bytes of the C1 controls and of the line and paragraph separators.
	table[0x7f], table[0xc2], table[0xe2] = byteEncoding{}, byteEncoding{}, byteEncoding{}
	return table
}()

// appendFastPath appends text up to the first byte that needs appendSlowPath, and
// returns the rest. A quote takes no branch of its own: values are often JSON
// themselves, with too many quotes for the processor to predict.
func appendFastPath(out, text []byte) (_, rest []byte) {
	end := len(out)
	out = slices.Grow(out, 2*len(text))[:end+2*len(text)]
	for i, b := range text {
		s := byteEncodings[b]
		if s.length == 0 {
			return out[:end], text[i:]
		}
		binary.LittleEndian.PutUint16(out[end:end+2], s.text)
		end += int(s.length)
	}
	return out[:end], nil
}

// appendSlowPath appends the first character of text, and returns the rest.
func appendSlowPath(out, text []byte) (_, rest []byte) {
	const digits = "0123456789abcdef"
	r, size := utf8.DecodeRune(text)
	if unicode.IsControl(r) || r == '\u2028' || r == '\u2029' { // some readers split lines at those two
		return append(out, '\\', 'u', digits[r>>12], digits[r>>8&15], digits[r>>4&15], digits[r&15]), text[size:]
	}
	return append(out, text[:size]...), text[size:]
}
