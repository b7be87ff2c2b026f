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
	cmd.Flags().StringVar(&s.store, "store", "", storeUsage)
	cmd.Flags().StringVar(&s.config, "kafka-config", "", "a broker's server.properties `file`, to take the store and the keys from; --store overrides its store")
	cmd.Flags().StringArrayVar(&s.keyPairs, "key-pair", nil, "a private key for encrypted segments, as `ID=FILE`; may be repeated")
	_ = cmd.MarkFlagFilename("kafka-config", "properties") // it has just been defined
}

// check finds wrong usage, and reads no file.
func (s *source) check() (err error) {
	for _, pair := range s.keyPairs {
		if id, path, _ := strings.Cut(pair, "="); id == "" || path == "" || strings.Contains(id, ":") || strings.Contains(pair, "-----BEGIN") {
			return errors.New("--key-pair takes a pair's id and the path of its private key, such as key1=private.pem")
		}
	}
	if s.store == "" && s.config == "" {
		return errors.New("name the bucket with --store URL or --kafka-config FILE")
	} else if s.store != "" {
		if s.location, err = location.Parse(s.store); err != nil {
			return fmt.Errorf("--store: %w", err)
		}
	}
	return nil
}

// resolve returns the store, with the segments' prefix as its own, and the key ring.
func (s *source) resolve(log *slog.Logger) (location.Location, segment.KeyRing, error) {
	where, ring := s.location, segment.KeyRing{Pairs: map[string]*rsa.PrivateKey{}}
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
	given := map[string]*rsa.PrivateKey{}
	for _, pair := range s.keyPairs {
		id, path, _ := strings.Cut(pair, "=")
		text, err := os.ReadFile(path)
		if err == nil {
			ring.Pairs[id], err = segment.ParsePrivateKey(text)
		}
		if err != nil {
			return where, ring, fmt.Errorf("--key-pair %s: %w", id, err)
		}
		if earlier := given[id]; earlier != nil && !earlier.Equal(ring.Pairs[id]) {
			return where, ring, fmt.Errorf("--key-pair %s is given with two different keys", id)
		}
		given[id] = ring.Pairs[id]
		ring.Active = cmp.Or(ring.Active, id)
	}
	return where, ring, nil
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
