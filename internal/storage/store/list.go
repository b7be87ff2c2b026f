package store

import (
	"context"
	"slices"
	"strings"
)

// A Page is one answer to a listing. Its objects are in no order, neither among
// themselves nor against those of other pages: S3 Express does not sort them.
type Page struct {
	Objects []Info // may be empty although more pages follow
	Next    string // the continuation token for the next page, or "" after the last
}

// A Sender runs one request to a store, with whatever retries and deadlines its owner wants.
type Sender func(ctx context.Context, request func(context.Context) error) error

// Once is the Sender that makes a single attempt.
func Once(ctx context.Context, request func(context.Context) error) error { return request(ctx) }

// Walk gives visit every page of the objects under prefix, in no order. Each page is one request through send.
func Walk(ctx context.Context, b Bucket, prefix string, send Sender, visit func([]Info)) error {
	token := ""
	usedTokens := map[string]bool{}
	for {
		var page Page
		err := send(ctx, func(ctx context.Context) (err error) {
			page, err = b.ListPage(ctx, prefix, token)
			if err == nil && usedTokens[page.Next] {
				return Errorf(Permanent, "the store repeats a continuation token, so its listing would never end")
			}
			return err
		})
		if err != nil {
			return err
		}

		visit(page.Objects)
		if page.Next == "" {
			return nil
		}
		token = page.Next
		usedTokens[token] = true
	}
}

// ListAll returns the objects under prefix, each once and sorted by key, whatever order the store lists them in.
func ListAll(ctx context.Context, b Bucket, prefix string, send Sender) ([]Info, error) {
	var objects []Info
	err := Walk(ctx, b, prefix, send, func(page []Info) { objects = append(objects, page...) })
	if err != nil {
		return nil, err
	}
	slices.SortFunc(objects, func(a, b Info) int { return strings.Compare(a.Key, b.Key) })
	return slices.CompactFunc(objects, func(a, b Info) bool { return a.Key == b.Key }), nil
}
