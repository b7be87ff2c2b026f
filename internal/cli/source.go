package cli

import (
	"cmp"
	"crypto/rsa"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/yarder-project/yarder/internal/kafka/properties"
	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/store/location"
	"github.com/yarder-project/yarder/internal/tier/settings"
)

// A source is the flags that say where a tiered bucket is, and what opens it.
type source struct {
	store, config string
	keyPairs      []string
	location      location.Location

	// brokersKeys is the key ring of --kafka-config alone. resolve sets it.
	brokersKeys segment.KeyRing
}

func (s *source) define(cmd *cobra.Command, storeUsage string) {
	flags := cmd.Flags()
	flags.StringVar(&s.store, "store", "", storeUsage)
	flags.StringVar(&s.config, "kafka-config", "",
		"a broker's server.properties `file`, to take the store and the keys from; --store overrides its store")
	flags.StringArrayVar(&s.keyPairs, "key-pair", nil, "a private key for encrypted segments, as `ID=FILE`; may be repeated")
	_ = cmd.MarkFlagFilename("kafka-config", "properties") // It fails only for a flag that is not defined.
}

// check finds wrong usage, and reads no file.
func (s *source) check() (err error) {
	for _, pair := range s.keyPairs {
		if !isIDAndPath(pair) {
			return errors.New("--key-pair takes a pair's id and the path of its private key, such as key1=private.pem")
		}
	}
	if s.store == "" && s.config == "" {
		return errors.New("name the bucket with --store URL or --kafka-config FILE")
	}
	if s.store == "" {
		return nil
	}
	s.location, err = location.Parse(s.store)
	if err != nil {
		return fmt.Errorf("--store: %w", err)
	}
	return nil
}

// isIDAndPath reports whether a --key-pair has the form ID=FILE.
func isIDAndPath(pair string) bool {
	id, path, _ := strings.Cut(pair, "=")
	switch {
	case id == "", path == "":
		return false
	case strings.Contains(id, ":"): // In a manifest, a colon ends the id.
		return false
	case strings.Contains(pair, "-----BEGIN"): // This is the key itself, which an error about its file would print.
		return false
	}
	return true
}

// resolve returns the store, with the segments' prefix as its own, and the key ring.
func (s *source) resolve(log *slog.Logger) (location.Location, segment.KeyRing, error) {
	where := s.location
	ring := segment.KeyRing{Pairs: map[string]*rsa.PrivateKey{}}
	if s.config != "" {
		parsed, err := readKafkaConfig(s.config, s.store == "")
		if err != nil {
			return where, ring, fmt.Errorf("--kafka-config: %w", err)
		}
		for _, warning := range parsed.Warnings {
			log.Warn(warning)
		}
		s.brokersKeys = parsed.Format.Keys
		ring.Active = s.brokersKeys.Active
		maps.Copy(ring.Pairs, s.brokersKeys.Pairs)
		if s.store == "" {
			where = parsed.Location
			where.Prefix = parsed.KeyPrefix
		}
	}
	err := s.addKeyPairs(&ring)
	return where, ring, err
}

// addKeyPairs reads each --key-pair into ring. The first becomes the active one, unless ring has one.
func (s *source) addKeyPairs(ring *segment.KeyRing) error {
	given := map[string]*rsa.PrivateKey{}
	for _, pair := range s.keyPairs {
		id, path, _ := strings.Cut(pair, "=")
		text, err := os.ReadFile(path)
		if err != nil {
			return fmt.Errorf("--key-pair %s: %w", id, err)
		}
		key, err := segment.ParsePrivateKey(text)
		if err != nil {
			return fmt.Errorf("--key-pair %s: %w", id, err)
		}
		if earlier, ok := given[id]; ok && !earlier.Equal(key) {
			return fmt.Errorf("--key-pair %s is given with two different keys", id)
		}
		given[id] = key
		ring.Pairs[id] = key
		ring.Active = cmp.Or(ring.Active, id)
	}
	return nil
}

func readKafkaConfig(path string, withStore bool) (*settings.Settings, error) {
	file, err := properties.Load(path)
	if err != nil {
		return nil, err
	}
	values, err := file.Plugin()
	if err != nil {
		return nil, err
	}
	return settings.ParseAccess(values, withStore)
}
