package kconsumer

import (
	"fmt"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/assignors"
	"github.com/kafkaconsumer/kafka-consumer/internal/properties"
)

func readDocPage(t *testing.T, name string) string {
	page, err := os.ReadFile("../docs/" + name)
	require.NoError(t, err)
	return string(page)
}

type referenceRow struct{ keys, defaultValue string }

// parseReferenceRows returns the rows of docs/configuration.md by Config field name.
func parseReferenceRows(t *testing.T) map[string]referenceRow {
	rows := map[string]referenceRow{}
	for _, cells := range regexp.MustCompile("(?m)^\\| `([A-Z]\\w+)` \\|(.*?)\\| (.*?) \\| .+ \\|$").
		FindAllStringSubmatch(readDocPage(t, "configuration.md"), -1) {
		rows[cells[1]] = referenceRow{keys: cells[2], defaultValue: strings.Trim(cells[3], "`")}
	}
	return rows
}

// formatDefault formats field as docs/configuration.md does.
func formatDefault(field reflect.Value) string {
	switch value := field.Interface().(type) {
	case time.Duration:
		return strings.Replace(value.String(), "m0s", "m", 1)
	case int:
		if value%(1<<20) == 0 {
			return fmt.Sprint(value>>20, " MiB")
		}
	case []assignors.Assignor:
		var names []string
		for _, assignor := range value {
			names = append(names, assignor.Name())
		}
		return strings.Join(names, ",")
	}
	if field.IsZero() && field.Kind() != reflect.Bool {
		return "none"
	}
	return fmt.Sprint(field)
}

func TestConfigurationDoc_ListsEveryFieldAndDefault(t *testing.T) {
	c, err := New(Config{Brokers: []string{"localhost:9092"}})
	require.NoError(t, err)
	defer func() { assert.NoError(t, c.Close()) }()
	documented, actual := map[string]string{}, map[string]string{}
	for field, row := range parseReferenceRows(t) {
		documented[field] = row.defaultValue
	}
	for field, value := range reflect.ValueOf(c.Config()).Fields() {
		actual[field.Name] = formatDefault(value)
	}
	actual["Brokers"], actual["Dialer"], actual["Logger"] = "required", "net.Dialer", "slog.Default()" // these have no printable default
	assert.Equal(t, actual, documented)
}

func TestConfigurationDoc_MapsEveryKeyToItsField(t *testing.T) {
	documented, actual := map[string]string{}, map[string]string{}
	for field, row := range parseReferenceRows(t) {
		for _, key := range regexp.MustCompile("`(.+?)`").FindAllStringSubmatch(row.keys, -1) {
			documented[key[1]] = field
		}
	}
	for _, property := range consumerProperties {
		for _, key := range properties.ListSpellings(property.key) {
			actual[key] = findFieldsSetByKey(key)
		}
	}
	assert.Equal(t, actual, documented)
}

// findFieldsSetByKey returns the Config fields that key sets, by trying a value of each type.
func findFieldsSetByKey(key string) string {
	var names []string
	for _, value := range []string{"7", "false", "earliest", "read_committed", "classic", "range", "explicit", "record_limit"} {
		config, _ := FromProperties(map[string]string{key: value})
		for field, value := range reflect.ValueOf(config).Fields() {
			if !value.IsZero() {
				names = append(names, field.Name)
			}
		}
	}
	return strings.Join(slices.Compact(names), " and ")
}

func TestSecurityDoc_ListsEverySecurityKey(t *testing.T) {
	page := readDocPage(t, "security.md")
	for _, key := range properties.SecurityKeys {
		for _, spelling := range properties.ListSpellings(key) {
			assert.True(t, strings.Contains(page, "`"+spelling+"`"), spelling)
		}
	}
}
