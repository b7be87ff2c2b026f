package topic

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A PartitionField is one item of TablePartitionBy.
type PartitionField struct {
	// Column may lead into a struct with a dot.
	Column string
	// Transform is one of Iceberg's: identity, year, month, day, hour, bucket or truncate.
	Transform string
	// Argument is the number of buckets, or the width to truncate to.
	Argument int
}

const columnPattern = `[a-zA-Z0-9_.-]+`

var (
	columnName    = regexp.MustCompile(`^` + columnPattern + `$`)
	timeTransform = regexp.MustCompile(`^(?i)(year|month|day|hour)\s*\(\s*(` + columnPattern + `)\s*\)$`)
	sizeTransform = regexp.MustCompile(`^(?i)(bucket|truncate)\s*\(\s*(` + columnPattern + `)\s*,\s*(\d+)\s*\)$`)
)

func parsePartitionBy(value string) (fields []PartitionField, ok bool) {
	for _, item := range splitColumnList(value) {
		field, ok := parsePartitionField(item)
		if !ok || slices.Contains(fields, field) {
			return nil, false
		}
		fields = append(fields, field)
	}
	return fields, true
}

func parsePartitionField(item string) (field PartitionField, ok bool) {
	if match := timeTransform.FindStringSubmatch(item); match != nil {
		return PartitionField{Column: match[2], Transform: strings.ToLower(match[1])}, true
	}
	if match := sizeTransform.FindStringSubmatch(item); match != nil {
		argument, err := strconv.ParseInt(match[3], 10, 32)
		field = PartitionField{Column: match[2], Transform: strings.ToLower(match[1]), Argument: int(argument)}
		return field, err == nil && argument > 0
	}
	return PartitionField{Column: item, Transform: "identity"}, columnName.MatchString(item)
}

func parseIDColumns(value string) (columns []string, ok bool) {
	for _, column := range splitColumnList(value) {
		if !columnName.MatchString(column) || slices.Contains(columns, column) {
			return nil, false
		}
		columns = append(columns, column)
	}
	if len(columns) > 1 && slices.Contains(columns, IDFromDebeziumKey) {
		return nil, false
	}
	return columns, true
}

// splitColumnList splits at the commas that are outside parentheses. The brackets around the list may be left out,
// since kafka-configs.sh takes them away.
func splitColumnList(value string) (items []string) {
	if strings.HasPrefix(value, "[") && strings.HasSuffix(value, "]") {
		value = value[1 : len(value)-1]
	}
	if strings.TrimSpace(value) == "" {
		return nil
	}

	start := 0
	inParentheses := false
	for i, character := range value {
		switch {
		case character == '(':
			inParentheses = true
		case character == ')':
			inParentheses = false
		case character == ',' && !inParentheses:
			items = append(items, strings.TrimSpace(value[start:i]))
			start = i + 1
		}
	}
	return append(items, strings.TrimSpace(value[start:]))
}
