package settings

import (
	"math"

	"github.com/yarder-project/yarder/internal/storage/store/azure"
	"github.com/yarder-project/yarder/internal/storage/store/gcs"
	"github.com/yarder-project/yarder/internal/storage/upload"
)

const (
	gcsBucket, gcsEndpoint, gcsChunk = "storage.gcs.bucket.name", "storage.gcs.endpoint.url", "storage.gcs.resumable.upload.chunk.size"
	gcsDefault, gcsJSON, gcsPath     = "storage.gcs.credentials.default", "storage.gcs.credentials.json", "storage.gcs.credentials.path"

	azureContainer, azureEndpoint, azureBlock = "storage.azure.container.name", "storage.azure.endpoint.url", "storage.azure.upload.block.size"
	azureAccount, azureKey, azureSAS          = "storage.azure.account.name", "storage.azure.account.key", "storage.azure.sas.token"
	azureConnection                           = "storage.azure.connection.string"
	azureVersion                              = "yarder.azure.api.version"

	// gcsPartSize is Aiven's. Parts go one at a time there, so larger ones are faster.
	gcsPartSize = 25 << 20
)

var (
	gcsKeys   = []string{gcsBucket, gcsEndpoint, gcsChunk, gcsDefault, gcsJSON, gcsPath}
	azureKeys = []string{azureContainer, azureEndpoint, azureBlock, azureAccount, azureKey, azureSAS, azureConnection, azureVersion}
)

// exclude refuses each of others that is set, if key is.
func (p *parser) exclude(key string, others ...string) {
	for _, other := range others {
		if p.has(key) && p.has(other) {
			p.refuse(other, "cannot be set together with %s%s", Prefix, key)
		}
	}
}

func (p *parser) gcs() {
	p.GCS = &gcs.Config{
		Bucket: p.required(gcsBucket), Endpoint: p.endpoint(gcsEndpoint),
		Credentials: gcs.Credentials{JSON: p.secret(gcsJSON), Path: p.text(gcsPath), Default: p.boolean(gcsDefault, false)},
	}
	p.exclude(gcsJSON, gcsPath)
	if p.GCS.Credentials.Default {
		p.exclude(gcsDefault, gcsJSON, gcsPath)
	} else if !p.has(gcsDefault) && !p.has(gcsJSON) && !p.has(gcsPath) {
		p.refuse(gcsDefault, "must be set unless %s%s or %s%s is; false means no credentials", Prefix, gcsJSON, Prefix, gcsPath)
	}
	if p.CredentialsKey = gcsJSON; p.has(gcsPath) {
		p.CredentialsKey = gcsPath
	}
	if p.Upload.PartSize = p.number(gcsChunk, gcsPartSize, gcs.Quantum, math.MaxInt32); p.Upload.PartSize%gcs.Quantum != 0 {
		p.refuse(gcsChunk, "must be a multiple of %d", gcs.Quantum)
	}
}

func (p *parser) azure() {
	p.Azure = &azure.Config{
		Container: p.required(azureContainer), Account: p.text(azureAccount), Endpoint: p.endpoint(azureEndpoint),
		ConnectionString: p.secret(azureConnection), Key: p.secret(azureKey), SAS: p.secret(azureSAS),
	}
	p.Azure.APIVersion = p.text(azureVersion)
	if err := azure.CheckAPIVersion(p.Azure.APIVersion); err != nil && p.has(azureVersion) {
		p.refuse(azureVersion, "%v", err)
	}
	p.exclude(azureConnection, azureAccount, azureKey, azureSAS, azureEndpoint)
	if !p.has(azureConnection) && (p.has(azureKey) || !p.has(azureEndpoint)) {
		p.required(azureAccount)
	}
	p.CredentialsKey = azureAccount
	for _, key := range []string{azureSAS, azureKey, azureConnection} {
		if p.has(key) {
			p.CredentialsKey = key
		}
	}
	p.Upload.PartSize = p.number(azureBlock, upload.DefaultPartSize, 100<<10, math.MaxInt32)
}
