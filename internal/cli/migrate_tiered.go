package cli

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/yarder-project/yarder/internal/kafka/migration"
	"github.com/yarder-project/yarder/internal/storage/store/azure"
	"github.com/yarder-project/yarder/internal/storage/store/gcs"
	"github.com/yarder-project/yarder/internal/storage/store/s3"
	"github.com/yarder-project/yarder/internal/tier/settings"
)

// loadTiered reads the plugin's settings from a Kafka broker's server.properties, and the files that they name.
func loadTiered(kafkaConfigPath string) (*migration.Tiered, error) {
	const withStore = true
	parsed, err := readKafkaConfig(kafkaConfigPath, withStore)
	if err != nil {
		return nil, fmt.Errorf("--kafka-config: %w", err)
	}
	if len(parsed.KeyMistakes) > 0 {
		// Other commands only warn of this. Here it would leave the brokers with segments that they cannot read.
		return nil, fmt.Errorf("--kafka-config: %w", parsed.KeyMistakes[0])
	}
	tiered, err := describeTiered(parsed)
	if err != nil {
		return nil, fmt.Errorf("--kafka-config: %w", err)
	}
	return tiered, nil
}

func describeTiered(parsed *settings.Settings) (tiered *migration.Tiered, err error) {
	tiered = &migration.Tiered{}
	switch {
	case parsed.S3 != nil:
		err = describeTieredS3(tiered, parsed.S3)
	case parsed.GCS != nil:
		err = describeTieredGCS(tiered, parsed.GCS)
	case parsed.Azure != nil:
		describeTieredAzure(tiered, parsed.Azure)
	default:
		tiered.Bucket.Kind = migration.Directory
		tiered.Bucket.Name, err = filepath.Abs(parsed.Dir)
	}
	if err != nil {
		return nil, err
	}

	tiered.Bucket.Prefix = parsed.KeyPrefix
	if network := parsed.Network(); network != nil && network.Proxy != nil {
		tiered.Secrets.Proxy = network.Proxy.String()
	}
	tiered.Secrets.PrivateKeys = map[string]string{}
	for id, key := range parsed.Format.Keys.Pairs {
		block := &pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}
		tiered.Secrets.PrivateKeys[id] = string(pem.EncodeToMemory(block))
	}
	return tiered, nil
}

// describeTieredS3 passes on only keys that the settings hold or name. A provider stands for the brokers' own identity.
func describeTieredS3(tiered *migration.Tiered, config *s3.Config) (err error) {
	keys := config.Credentials
	if keys.Source == s3.File {
		keys, err = s3.ReadKeyFile(keys.Path)
		if err != nil {
			return err
		}
	}
	tiered.Bucket = migration.TieredBucket{
		Kind:       migration.S3,
		Name:       config.Bucket,
		Endpoint:   config.Endpoint,
		Anonymous:  keys.Source == s3.Anonymous,
		Region:     config.Region,
		PathStyle:  config.PathStyle,
		SkipVerify: config.SkipVerify,
	}
	tiered.Secrets.AWSAccessKey = keys.AccessKey
	tiered.Secrets.AWSSecretKey = keys.SecretKey
	tiered.Secrets.AWSSessionToken = keys.SessionToken
	return nil
}

func describeTieredGCS(tiered *migration.Tiered, config *gcs.Config) error {
	credentials := config.Credentials
	if credentials.Path != "" {
		text, err := os.ReadFile(credentials.Path)
		if err != nil {
			return err
		}
		credentials.JSON = string(text)
	}
	tiered.Bucket = migration.TieredBucket{
		Kind:      migration.GCS,
		Name:      config.Bucket,
		Endpoint:  config.Endpoint,
		Anonymous: !credentials.Default && credentials.JSON == "",
	}
	tiered.Secrets.GoogleCredentials = credentials.JSON
	return nil
}

func describeTieredAzure(tiered *migration.Tiered, config *azure.Config) {
	tiered.Bucket = migration.TieredBucket{
		Kind:       migration.Azure,
		Name:       config.Container,
		Endpoint:   config.Endpoint,
		Account:    config.Account,
		APIVersion: config.APIVersion,
	}
	// The account tells this container from others of its name, also after the connection string has been replaced.
	for field := range strings.SplitSeq(config.ConnectionString, ";") {
		if account, ok := strings.CutPrefix(field, "AccountName="); ok {
			tiered.Bucket.Account = account
		}
	}
	tiered.Secrets.AzureConnectionString = config.ConnectionString
	tiered.Secrets.AzureKey = config.Key
	tiered.Secrets.AzureSAS = config.SAS
}
