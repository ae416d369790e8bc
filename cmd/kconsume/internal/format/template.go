package format

import (
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// TemplateHelp lists what a template may hold.
const TemplateHelp = `  %s  value       %S  its length (-1 if null)   %R  that as 4 big-endian bytes
  %k  key         %K  its length (-1 if null)   %h  headers, as a=1,b=2
  %t  topic       %p  partition                 %o  offset
  %T  timestamp, in milliseconds                %{iso}T  that in RFC 3339, UTC
  %{hex}s, %{base64}s, %{hex}k, %{base64}k      %{NAME}h  one header's value
  %d  delivery count in a share group, or else 0
  %%  \n  \r  \t  \0  \xHH  \\`

// token matches a field, an escape or a run of plain text. It also matches invalid
// ones, so that an error can quote them.
var token = regexp.MustCompile(`(?s)%(?:\{([^}]+)\})?(.?)|\\x[[:xdigit:]]{2}|\\.?|[^%\\]+`)

var escapes = map[string]string{`%%`: "%", `\n`: "\n", `\r`: "\r", `\t`: "\t", `\0`: "\x00", `\\`: `\`}

// step is a field of a template, with the fixed text before it.
type step struct {
	before string
	field  Format
}

// Template prints each record as template says, in the syntax of [TemplateHelp].
// It adds no newline.
func Template(template string, text Text) (Format, error) {
	var steps []step
	var fixed string
	for _, match := range token.FindAllStringSubmatch(template, -1) {
		whole, option, letter := match[0], match[1], match[2]
		if literal, isLiteral := parseLiteral(whole); isLiteral {
			fixed += literal
		} else if field := parseField(option, letter, text); field != nil {
			steps, fixed = append(steps, step{fixed, field}), ""
		} else {
			return nil, fmt.Errorf(`"%s" is not a field or an escape`, whole)
		}
	}
	if len(steps) == 0 {
		return nil, errors.New(`the template has no field: try '%k %s\n'`)
	}
	return func(out []byte, r *kconsumer.Record) []byte {
		for _, s := range steps {
			out = s.field(append(out, s.before...), r)
		}
		return append(out, fixed...)
	}, nil
}

func parseLiteral(token string) (literal string, isLiteral bool) {
	if digits, isHex := strings.CutPrefix(token, `\x`); isHex {
		decoded, _ := hex.DecodeString(digits) // there are two valid digits, or none
		return string(decoded), len(decoded) == 1
	}
	if token[0] != '%' && token[0] != '\\' {
		return token, true
	}
	literal, isLiteral = escapes[token]
	return literal, isLiteral
}

// parseField returns nil if there is no such field.
func parseField(option, letter string, text Text) Format {
	encode := map[string]Text{"": text, "hex": hex.AppendEncode, "base64": base64.StdEncoding.AppendEncode}[option]
	switch {
	case letter == "s" && encode != nil:
		return func(out []byte, r *kconsumer.Record) []byte { return encode(out, r.Value) }
	case letter == "k" && encode != nil:
		return func(out []byte, r *kconsumer.Record) []byte { return encode(out, r.Key) }
	case letter == "T" && option == "iso":
		return appendTime
	case option == "":
		return parsePlainField(letter, text)
	case letter == "h":
		return func(out []byte, r *kconsumer.Record) []byte {
			value, _ := r.Headers.Get(option)
			return text(out, value)
		}
	}
	return nil
}

func parsePlainField(letter string, text Text) Format {
	var scratch []byte // what is passed to text escapes to the heap, so it is reused
	appendString := func(out []byte, s string) []byte {
		scratch = append(scratch[:0], s...)
		return text(out, scratch)
	}
	return map[string]Format{
		"t": func(out []byte, r *kconsumer.Record) []byte { return appendString(out, r.Topic) },
		"p": func(out []byte, r *kconsumer.Record) []byte { return strconv.AppendInt(out, int64(r.Partition), 10) },
		"o": func(out []byte, r *kconsumer.Record) []byte { return strconv.AppendInt(out, r.Offset, 10) },
		"d": func(out []byte, r *kconsumer.Record) []byte {
			return strconv.AppendInt(out, int64(r.DeliveryCount), 10)
		},
		"T": func(out []byte, r *kconsumer.Record) []byte { return strconv.AppendInt(out, r.Timestamp, 10) },
		"K": func(out []byte, r *kconsumer.Record) []byte { return strconv.AppendInt(out, nullableLength(r.Key), 10) },
		"S": func(out []byte, r *kconsumer.Record) []byte {
			return strconv.AppendInt(out, nullableLength(r.Value), 10)
		},
		"R": func(out []byte, r *kconsumer.Record) []byte {
			scratch = binary.BigEndian.AppendUint32(scratch[:0], uint32(nullableLength(r.Value)))
			return text(out, scratch)
		},
		"h": func(out []byte, r *kconsumer.Record) []byte {
			separator := ""
			for key, value := range r.Headers.All() {
				out = append(appendString(append(out, separator...), key), '=')
				if value == nil {
					out = append(out, "NULL"...)
				}
				out, separator = text(out, value), ","
			}
			return out
		},
	}[letter]
}

func nullableLength(data []byte) int64 {
	if data == nil {
		return -1
	}
	return int64(len(data))
}

func appendTime(out []byte, r *kconsumer.Record) []byte {
	t := r.Time()
	if t.IsZero() {
		return out
	}
	return t.UTC().AppendFormat(out, "2006-01-02T15:04:05.000Z")
}
