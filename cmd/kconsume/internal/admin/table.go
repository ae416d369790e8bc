package admin

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/kafkaconsumer/kafka-consumer/cmd/kconsume/internal/format"
)

// Table is rows of text, the first of which is the heading.
type Table [][]string

// AddRow appends a row.
func (t *Table) AddRow(cells ...string) { *t = append(*t, cells) }

// String aligns the columns. It escapes each cell, since clients choose their own names, and shows an empty one as "-".
func (t Table) String() string {
	var out strings.Builder
	aligner := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	for _, row := range t {
		escaped := make([]string, len(row))
		for i, cell := range row {
			escaped[i] = escapeCell(cell)
		}
		_, _ = fmt.Fprintln(aligner, strings.Join(escaped, "\t")) // a write to a strings.Builder cannot fail
	}
	_ = aligner.Flush()
	return out.String()
}

func escapeCell(text string) string {
	return string(bytes.ReplaceAll(format.AppendEscaped(nil, []byte(cmp.Or(text, "-"))), []byte("\t"), []byte(`\t`)))
}

// EncodeJSONLines returns one line for each value. It also escapes the control characters that encoding/json lets through.
func EncodeJSONLines[T any](values ...T) (lines []byte, err error) {
	for _, value := range values {
		line, err := json.Marshal(value)
		if err != nil {
			return nil, err
		}
		line = bytes.ReplaceAll(line, []byte("\x7f"), []byte(`\u007f`))
		lines = append(format.AppendEscaped(lines, line), '\n')
	}
	return lines, nil
}

// FormatInt returns n in decimal.
func FormatInt[N int | int32 | int64](n N) string { return strconv.FormatInt(int64(n), 10) }

// formatOptional returns n in decimal, or an empty cell if it is nil.
func formatOptional(n *int64) string {
	if n == nil {
		return ""
	}
	return FormatInt(*n)
}

// Pluralize returns a count and its noun, such as "2 members".
func Pluralize(count int, noun string) string {
	if count != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", count, noun)
}
