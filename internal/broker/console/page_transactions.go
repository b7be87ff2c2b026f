package console

import (
	"maps"
	"slices"
	"time"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/catalog"
)

// hangingAge is Kafka's default of transaction.timeout.ms. A transaction that is open for longer is unusual.
const hangingAge = time.Minute

var transactionsTemplate = mustParse("transactions")

type transactionsPage struct {
	Rows    []transactionRow
	Pager   pager
	Hanging int
}

type transactionRow struct {
	ID           string
	Producer     int64
	Age, Timeout time.Duration
	// Topics are the first few that it has written to, and Behind counts the offsets that it holds back in them all.
	Topics     []string
	MoreTopics int
	Behind     int64
}

// Overdue reports whether the janitor should have aborted the transaction.
func (r transactionRow) Overdue() bool { return r.Age > r.Timeout }

// Hanging reports whether the transaction has been open for suspiciously long.
func (r transactionRow) Hanging() bool { return r.Overdue() || r.Age > hangingAge }

func (v *visit) showTransactions() error {
	rows, hanging, err := v.openTransactions()
	if err != nil {
		return err
	}
	page := transactionsPage{Hanging: hanging}
	page.Rows, page.Pager = pageOf(v, "page", rows)
	return v.show(transactionsTemplate, "Transactions", page)
}

// openTransactions returns those that the visitor may describe, and how many of them hang.
func (v *visit) openTransactions() (rows []transactionRow, hanging int, err error) {
	open, err := v.b.Catalog.OpenTransactions(v.ctx)
	if err != nil {
		return nil, 0, err
	}
	for _, txn := range open {
		if !v.may(auth.Describe, auth.TransactionalID(txn.ID)) {
			continue
		}
		row := v.describeTransaction(txn)
		if row.Hanging() {
			hanging++
		}
		rows = append(rows, row)
	}
	return rows, hanging, nil
}

func (v *visit) describeTransaction(txn catalog.OpenTransaction) transactionRow {
	const maxTopics = 5
	row := transactionRow{
		ID:       txn.ID,
		Producer: txn.Producer,
		Age:      v.b.Catalog.Now().Sub(time.UnixMilli(txn.StartedAt)),
		Timeout:  time.Duration(txn.TimeoutMillis) * time.Millisecond,
	}
	topics := map[string]bool{}
	for id, behind := range txn.Behind {
		if t := v.visibleTopic(id); t != nil {
			topics[t.Name] = true
			row.Behind += behind
		}
	}
	row.Topics = slices.Sorted(maps.Keys(topics))[:min(len(topics), maxTopics)]
	row.MoreTopics = len(topics) - len(row.Topics)
	return row
}
