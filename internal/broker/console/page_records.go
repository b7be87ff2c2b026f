package console

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/monitor"
)

const (
	recordsPerPage = 25
	// A list shows up to listedBytes of each value, and a record's own page up to wholeBytes.
	listedBytes = 2 << 10
	wholeBytes  = 256 << 10
	// maxSearchedPartitions bounds the partitions of one search, and so its memory and the length of its cursor.
	maxSearchedPartitions = 100
)

var (
	recordsTemplate = mustParse("records")
	recordTemplate  = mustParse("record")
)

type recordsPage struct {
	Heading topicHeading
	Form    url.Values
	Error   string
	Records []record
	// Partial says that the topic has more partitions than were searched.
	Partial  bool
	Backward bool
	// Left counts the offsets that are still to be searched, at the address Next.
	Left int64
	Next string
	// Tail is the address of the records that arrive after these, for a live tail. Skipped counts those before these that it has missed.
	Tail    string
	Skipped int64
}

func (v *visit) showRecords() error {
	t, err := v.topicFor(auth.Read)
	if err != nil {
		return err
	}
	page := recordsPage{Heading: v.headingOf(t, "Records"), Form: v.r.Form}
	status := http.StatusOK
	if err := v.findRecords(t, &page); err != nil {
		refused := v.explain(err)
		status = refused.status
		page.Error = refused.message
	}
	v.showWithStatus(status, recordsTemplate, t.Name, page)
	return nil
}

func (v *visit) findRecords(t *topic.Topic, page *recordsPage) error {
	form := v.r.Form
	ids, err := parsePartitions(t, strings.TrimSpace(form.Get("partition")))
	if err != nil {
		return err
	}
	page.Partial = form.Get("partition") == "" && len(ids) < int(t.Partitions)

	from := cmp.Or(form.Get("from"), "newest")
	isTail := form.Has("tail")
	page.Backward = from == "newest" || isTail
	s, err := v.newSearch(&query{
		backward:  page.Backward,
		key:       []byte(form.Get("key")),
		text:      []byte(form.Get("text")),
		count:     recordsPerPage,
		keepBytes: listedBytes,
	}, ids)
	if err != nil {
		return err
	}

	if isTail {
		page.Tail = v.urlWith(url.Values{"since": {s.ends()}})
		err = startTail(s, form.Get("since"))
	} else {
		err = v.startSearch(s, from)
	}
	if err != nil {
		return err
	}

	if page.Records, err = v.runSearch(s); err != nil {
		return err
	}
	next, left := s.rest()
	switch {
	case form.Has("since"):
		page.Skipped = left
	case !isTail && left > 0:
		page.Left = left
		page.Next = v.urlWith(url.Values{"cursor": {next}})
	}
	return nil
}

// runSearch has the page name the first few partitions that cannot be read.
func (v *visit) runSearch(s *search) ([]record, error) {
	const maxGaps = 3
	if v.searchSlots.Acquire(v.ctx, 1) != nil {
		return nil, errBusy
	}
	defer v.searchSlots.Release(1)

	records := s.run(v.ctx)
	v.decodeRecords(records)
	for _, each := range s.scans {
		if len(v.gaps) < maxGaps {
			v.noteGap(fmt.Sprint("partition ", each.id.Index()), each.err)
		}
	}
	return records, nil
}

// startTail narrows a search to what has arrived since the tail last asked.
func startTail(s *search, since string) error {
	if since == "" {
		return nil
	}
	seen, err := parseCursor(since)
	for _, each := range s.scans {
		each.low = max(each.low, seen[each.id.Index()])
	}
	return err
}

// startSearch narrows a search to where the form says that it begins.
func (v *visit) startSearch(s *search, from string) error {
	if text := v.r.Form.Get("cursor"); text != "" {
		c, err := parseCursor(text)
		s.resume(c)
		return err
	}
	return v.startAt(s, from, v.r.Form.Get("at"))
}

// startAt narrows a search to the records from a place on. The place is an end of the log, or the offset or the time at.
func (v *visit) startAt(s *search, place, at string) error {
	switch place {
	case "newest", "oldest":
		return nil
	case "offset":
		offset, err := parseOffset(at)
		for _, each := range s.scans {
			each.low = max(each.low, offset)
		}
		return err
	case "time":
		since, err := parseTime(at)
		if err != nil {
			return err
		}
		return s.skipOlder(v.ctx, since)
	default:
		return refuse(http.StatusBadRequest, "A place in a log is newest, oldest, offset or time, not %q.", monitor.Name(place))
	}
}

// parsePartitions takes a partition, a range such as 100-199, or "" for as many as one search may have.
func parsePartitions(t *topic.Topic, text string) ([]topic.Partition, error) {
	all := partitionsOf(t)
	if text == "" {
		return all[:min(len(all), maxSearchedPartitions)], nil
	}

	firstText, lastText, _ := strings.Cut(text, "-")
	first, firstErr := strconv.Atoi(firstText)
	last, lastErr := strconv.Atoi(cmp.Or(lastText, firstText))
	switch {
	case firstErr != nil, lastErr != nil, last < first, last >= len(all):
		return nil, refuse(http.StatusBadRequest, "Give a partition from 0 to %d, or a range of them, not %q.", len(all)-1, monitor.Name(text))
	case last-first >= maxSearchedPartitions:
		return nil, refuse(http.StatusBadRequest, "One search can have up to %d partitions.", maxSearchedPartitions)
	default:
		return all[first : last+1], nil
	}
}

func parseOffset(text string) (int64, error) {
	// Pages show offsets with commas, and people copy them from there.
	offset, err := strconv.ParseInt(strings.ReplaceAll(strings.TrimSpace(text), ",", ""), 10, 64)
	if err != nil || offset < 0 {
		return 0, refuse(http.StatusBadRequest, "An offset is a whole number, 0 or more, not %q.", monitor.Name(text))
	}
	return offset, nil
}

// parseTime takes a date and a time, Unix milliseconds, or a time ago.
func parseTime(text string) (time.Time, error) {
	text = strings.TrimSpace(text)
	if millis, err := strconv.ParseInt(text, 10, 64); err == nil && millis >= 0 {
		return time.UnixMilli(millis), nil
	}
	if ago, err := time.ParseDuration(text); err == nil && ago >= 0 {
		return time.Now().Add(-ago), nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", time.DateTime, "2006-01-02 15:04", time.DateOnly} {
		if at, err := time.Parse(layout, text); err == nil {
			return at, nil
		}
	}
	return time.Time{}, refuse(http.StatusBadRequest,
		"A time is such as 2026-01-31 14:05 in UTC, Unix milliseconds, or a time ago such as 15m, not %q.", monitor.Name(text))
}

type recordPage struct {
	Heading topicHeading
	Record  record
}

func (v *visit) showRecord() error {
	t, err := v.topicFor(auth.Read)
	if err != nil {
		return err
	}
	ids, err := parsePartitions(t, v.r.PathValue("partition"))
	if err != nil {
		return err
	}
	offset, err := parseOffset(v.r.PathValue("offset"))
	if err != nil {
		return err
	}

	s, err := v.newSearch(&query{count: 1, keepBytes: wholeBytes}, ids[:1])
	if err != nil {
		return err
	}
	for _, each := range s.scans {
		each.low = max(each.low, offset)
		each.high = min(each.high, offset+1)
	}
	records, err := v.runSearch(s)
	switch {
	case err != nil:
		return err
	case len(v.gaps) > 0:
		return refuse(http.StatusServiceUnavailable, "The record cannot be read.")
	case len(records) == 0:
		return refuse(http.StatusNotFound, "Partition %d has no record at offset %d.", ids[0].Index(), offset)
	default:
		return v.show(recordTemplate, t.Name, recordPage{Heading: v.headingOf(t, "Records"), Record: records[0]})
	}
}
