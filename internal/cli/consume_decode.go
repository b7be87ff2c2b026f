package cli

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/internal/tools/records"
)

// A decodingPrinter is a consumer's output with --schema-registry-url.
type decodingPrinter struct {
	*recordPrinter
	ctx     context.Context
	decoder *records.Decoder
	// plain has the keys and the values of topics of which it has been said that they name no schema.
	plain map[recordPart]bool
}

type recordPart struct{ topic, part string }

func newDecodingPrinter(ctx context.Context, out *recordPrinter, decoder *records.Decoder) *decodingPrinter {
	return &decodingPrinter{recordPrinter: out, ctx: ctx, decoder: decoder, plain: map[recordPart]bool{}}
}

func (p *decodingPrinter) Print(r *kgo.Record) error {
	var key *records.Decoded
	if p.asJSON || p.verbose {
		key = p.decoder.Decode(p.ctx, r.Key)
	}
	value := p.decoder.Decode(p.ctx, r.Value)
	if err := p.ctx.Err(); err != nil {
		// An interruption is no reason to print the record undecoded.
		return err
	}

	if p.asJSON {
		line := records.AsJSON(r)
		line.DecodedKey = key
		line.DecodedValue = value
		return p.printJSON(line, "")
	}
	readable := *r
	readable.Key = p.readable(r, "key", r.Key, key)
	readable.Value = p.readable(r, "value", r.Value, value)
	return p.recordPrinter.Print(&readable)
}

// readable returns what to print for a key or a value, and warns if that is not its JSON.
// Many topics have plain keys or values throughout, so that is said only once.
func (p *decodingPrinter) readable(r *kgo.Record, part string, data []byte, decoded *records.Decoded) []byte {
	if decoded == nil {
		return data
	}
	if decoded.Error == "" {
		return decoded.JSON
	}
	message := "a " + part + " is printed undecoded"
	if decoded.SchemaID == 0 {
		if p.plain[recordPart{r.Topic, part}] {
			return data
		}
		p.plain[recordPart{r.Topic, part}] = true
		message += ", as are any more like it"
	}
	p.warnings.Warn(message, "topic", r.Topic, "partition", r.Partition, "offset", r.Offset, "cause", decoded.Error)
	return data
}
