package adopt

import (
	"cmp"
	"crypto/rsa"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"path/filepath"

	"github.com/yarder-project/yarder/internal/kafka/migration"
	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/store/azure"
	"github.com/yarder-project/yarder/internal/storage/store/gcs"
	"github.com/yarder-project/yarder/internal/storage/store/location"
	"github.com/yarder-project/yarder/internal/storage/store/s3"
	"github.com/yarder-project/yarder/internal/storage/store/web"
)

// identityOf returns a text that tells a bucket and prefix from all others, and that an operator can read.
func identityOf(b migration.TieredBucket) string {
	identity := fmt.Sprintf("%s://%s/%s", b.Kind, b.Name, b.Prefix)
	if server := cmp.Or(b.Account, b.Endpoint); server != "" {
		identity += " at " + server
	}
	return identity
}

// locationOf returns how to open the whole bucket. Its errors repeat no secret.
func locationOf(tiered migration.Tiered) (where location.Location, err error) {
	b, secrets := tiered.Bucket, tiered.Secrets
	if b.Name == "" {
		return where, errors.New("it has no name")
	}
	if err := web.CheckEndpoint(b.Endpoint); err != nil && b.Endpoint != "" {
		return where, fmt.Errorf("its endpoint %w", err)
	}
	network := web.Network{SkipVerify: b.SkipVerify}
	if secrets.Proxy != "" {
		network.Proxy, err = url.Parse(secrets.Proxy)
		if err != nil {
			return where, errors.New("its proxy is not a URL")
		}
	}

	switch b.Kind {
	case migration.S3:
		where.S3 = &s3.Config{
			Bucket:      b.Name,
			Region:      b.Region,
			Endpoint:    b.Endpoint,
			PathStyle:   b.PathStyle,
			Credentials: awsCredentials(tiered),
			Network:     network,
		}
	case migration.GCS:
		credentials := gcs.Credentials{JSON: secrets.GoogleCredentials, Default: secrets.GoogleCredentials == "" && !b.Anonymous}
		where.GCS = &gcs.Config{Bucket: b.Name, Endpoint: b.Endpoint, Credentials: credentials, Network: network}
	case migration.Azure:
		where.Azure = &azure.Config{
			Container:        b.Name,
			Account:          b.Account,
			Endpoint:         b.Endpoint,
			ConnectionString: secrets.AzureConnectionString,
			Key:              secrets.AzureKey,
			SAS:              secrets.AzureSAS,
			APIVersion:       b.APIVersion,
			Network:          network,
		}
	case migration.Directory:
		if !filepath.IsAbs(b.Name) {
			return where, errors.New("its path is not absolute")
		}
		where.Dir = b.Name
	default:
		return where, fmt.Errorf("%.20q is not a kind of store", b.Kind)
	}
	return where, nil
}

func awsCredentials(tiered migration.Tiered) s3.Credentials {
	secrets := tiered.Secrets
	switch {
	case secrets.AWSAccessKey != "":
		return s3.Credentials{
			Source:       s3.Static,
			AccessKey:    secrets.AWSAccessKey,
			SecretKey:    secrets.AWSSecretKey,
			SessionToken: secrets.AWSSessionToken,
		}
	case tiered.Bucket.Anonymous:
		return s3.Credentials{Source: s3.Anonymous}
	default:
		return s3.Credentials{Source: s3.DefaultChain}
	}
}

// keyRingOf returns the pairs of the secrets, and those of fallback that have other ids.
func keyRingOf(secrets migration.TieredSecrets, fallback segment.KeyRing) (segment.KeyRing, error) {
	ring := segment.KeyRing{Pairs: map[string]*rsa.PrivateKey{}}
	maps.Copy(ring.Pairs, fallback.Pairs)
	for id, text := range secrets.PrivateKeys {
		key, err := segment.ParsePrivateKey([]byte(text))
		if err != nil {
			return ring, fmt.Errorf("the key pair %.100q: %w", id, err)
		}
		ring.Pairs[id] = key
	}
	return ring, nil
}
