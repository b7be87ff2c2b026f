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

const (
	activePairKey = "encryption.key.pair.id"
	pairsKey      = "encryption.key.pairs"

	maxKeyFile = 1 << 20
)

// keyRing reads the key pairs. They are loaded even with encryption off, so that
// segments written while it was on stay readable; but then, as in Aiven's plugin,
// a mistake in them does not stop start-up.
func (p *parser) keyRing() segment.KeyRing {
	enabled := p.boolean("encryption.enabled", false)
	ids := p.list(pairsKey)

	earlierMistakes := len(p.mistakes)
	ring := segment.KeyRing{Pairs: map[string]*rsa.PrivateKey{}}
	for _, id := range ids {
		if private := p.keyPair(id); private != nil {
			ring.Pairs[id] = private
		}
	}
	if !enabled || p.forTool {
		for _, mistake := range p.mistakes[earlierMistakes:] {
			p.KeyMistakes = append(p.KeyMistakes, mistake)
			p.Warnings = append(p.Warnings, mistake.Error()+"; segments encrypted under this pair cannot be read")
		}
		p.mistakes = p.mistakes[:earlierMistakes]
	}

	if !enabled {
		p.noteNoEffect("encryption.enabled is false, so key pairs are used only for reading", activePairKey)
		return ring
	}
	ring.Active = p.required(activePairKey)
	if ring.Active != "" && !slices.Contains(ids, ring.Active) {
		p.refuse(activePairKey, "%q is not listed in %s%s", ring.Active, Prefix, pairsKey)
	}
	return ring
}

// keyPair reads both halves of a pair. It returns the private key, or nil if either cannot be read or they do not match.
func (p *parser) keyPair(id string) *rsa.PrivateKey {
	if strings.Contains(id, ":") {
		p.refuse(pairsKey, "the id %q holds a colon", id)
	}

	publicSetting := pairsKey + "." + id + ".public.key.file"
	privateSetting := pairsKey + "." + id + ".private.key.file"
	public := readKey(p, publicSetting, segment.ParsePublicKey)
	private := readKey(p, privateSetting, segment.ParsePrivateKey)
	if public == nil || private == nil {
		return nil
	}

	if err := segment.CheckPair(public, private); err != nil {
		p.refuse(privateSetting, "%v", err)
		return nil
	}
	return private
}

// readKey parses the PEM file that the setting key names.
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
