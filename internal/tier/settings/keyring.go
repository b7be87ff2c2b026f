package settings

import (
	"crypto/rsa"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/yarder-project/yarder/internal/storage/segment"
)

const maxKeyFile = 1 << 20

// keyRing reads the key pairs. They are loaded even with encryption off, so that
// segments written while it was on stay readable; but then, as in Aiven's plugin,
// a mistake in them does not stop start-up.
func (p *parser) keyRing() segment.KeyRing {
	const activeKey, pairsKey = "encryption.key.pair.id", "encryption.key.pairs"
	enabled := p.boolean("encryption.enabled", false)
	before := len(p.mistakes)
	ring := segment.KeyRing{Pairs: map[string]*rsa.PrivateKey{}}
	ids := p.list(pairsKey)
	for _, id := range ids {
		if strings.Contains(id, ":") {
			p.refuse(pairsKey, "the id %q holds a colon", id)
		}
		privateKey := pairsKey + "." + id + ".private.key.file"
		public := readKey(p, pairsKey+"."+id+".public.key.file", segment.ParsePublicKey)
		private := readKey(p, privateKey, segment.ParsePrivateKey)
		if public == nil || private == nil {
			continue
		}
		if err := segment.CheckPair(public, private); err != nil {
			p.refuse(privateKey, "%v", err)
			continue
		}
		ring.Pairs[id] = private
	}
	if !enabled || p.guest {
		for _, mistake := range p.mistakes[before:] {
			p.Warnings = append(p.Warnings, mistake.Error()+"; segments encrypted under this pair cannot be read")
		}
		p.mistakes = p.mistakes[:before]
	}
	if !enabled {
		p.note("encryption.enabled is false, so key pairs are used only for reading", activeKey)
		return ring
	}
	if ring.Active = p.required(activeKey); ring.Active != "" && !slices.Contains(ids, ring.Active) {
		p.refuse(activeKey, "%q is not listed in %s%s", ring.Active, Prefix, pairsKey)
	}
	return ring
}

func readKey[K any](p *parser, key string, parse func([]byte) (*K, error)) *K {
	path := p.required(key)
	if path == "" {
		return nil
	}
	if strings.Contains(path, "-----BEGIN") {
		p.refuse(key, "must be the path of a PEM file, not the key itself")
		return nil
	}
	text, err := readSmallFile(path)
	if err != nil {
		p.refuse(key, "%v", err)
		return nil
	}
	parsed, err := parse(text)
	if err != nil {
		p.refuse(key, "%s: %v", path, err)
	}
	return parsed
}

func readSmallFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxKeyFile+1))
	if len(text) > maxKeyFile {
		return nil, fmt.Errorf("%s is larger than 1 MiB", path)
	}
	return text, err
}
