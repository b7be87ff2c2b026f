package cli

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/yarder-project/yarder/internal/tools/admin"
)

// show prints results as a JSON array, or else for people, and passes err on. A failure that has no results prints none.
func show[T any](s *session, results []T, err error, forPeople func()) error {
	switch {
	case err != nil && len(results) == 0:
		return err
	case s.asJSON:
		return cmp.Or(err, s.printJSON(results, "  "))
	}
	forPeople()
	return err
}

// showTable is show for results that have a row each.
func showTable[T any](s *session, results []T, err error, headings string, rowOf func(T) []any) error {
	return show(s, results, err, func() { printTable(s, results, headings, rowOf) })
}

func printTable[T any](s *session, results []T, headings string, rowOf func(T) []any) {
	var rows [][]any
	for _, result := range results {
		rows = append(rows, rowOf(result))
	}
	s.table(headings, rows)
}

// showOutcomes prints a sentence for each name that succeeded. err names the others.
func (s *session) showOutcomes(outcomes []admin.Outcome, err error, sentence string) error {
	return show(s, outcomes, err, func() {
		for _, outcome := range outcomes {
			if outcome.Error == "" {
				s.printf(sentence+"\n", outcome.Name)
			}
		}
	})
}

func (s *session) showMoves(moves []admin.Move, err error, headings string, dryRun bool) error {
	err = showTable(s, moves, err, "TOPIC,PARTITION,"+headings, func(m admin.Move) []any {
		return []any{m.Topic, m.Partition, numberText(m.From), m.To, failedMark(m.Error)}
	})
	return s.noteDryRun(dryRun, err)
}

func (s *session) noteDryRun(dryRun bool, err error) error {
	if dryRun && err == nil {
		s.remark("this was a dry run, and nothing was changed")
	}
	return err
}

// printJSON also escapes the control characters that encoding/json lets through, on some of which terminals act.
func (s *session) printJSON(value any, indent string) error {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetIndent("", indent)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	safe := s.AvailableBuffer()
	for _, r := range text.String() {
		if r != '\n' && unicode.IsControl(r) {
			safe = fmt.Appendf(safe, `\u%04x`, r)
		} else {
			safe = utf8.AppendRune(safe, r)
		}
	}
	_, err := s.Write(safe)
	return err
}

func failedMark(errorText string) string {
	if errorText == "" {
		return ""
	}
	return "failed"
}

// numberText shows a dash for a negative number, which stands for none.
func numberText(n int64) string {
	if n < 0 {
		return "-"
	}
	return strconv.FormatInt(n, 10)
}

func numbersText(numbers []int32) string {
	var texts []string
	for _, n := range numbers {
		texts = append(texts, strconv.Itoa(int(n)))
	}
	return cmp.Or(strings.Join(texts, ","), "-")
}
