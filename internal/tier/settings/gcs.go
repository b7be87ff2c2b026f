package settings

import (
	"math"

	"github.com/yarder-project/yarder/internal/storage/store/gcs"
)

const (
	gcsBucket   = "storage.gcs.bucket.name"
	gcsEndpoint = "storage.gcs.endpoint.url"
	gcsChunk    = "storage.gcs.resumable.upload.chunk.size"
	gcsDefault  = "storage.gcs.credentials.default"
	gcsJSON     = "storage.gcs.credentials.json"
	gcsPath     = "storage.gcs.credentials.path"
)

var gcsKeys = []string{gcsBucket, gcsEndpoint, gcsChunk, gcsDefault, gcsJSON, gcsPath}

// gcsPartSize is the default of Aiven's plugin. GCS takes an upload's parts one at a time, so larger ones are faster.
const gcsPartSize = 25 << 20

func (p *parser) gcs() {
	p.GCS = &gcs.Config{
		Bucket:   p.required(gcsBucket),
		Endpoint: p.endpoint(gcsEndpoint),
		Credentials: gcs.Credentials{
			JSON:    p.secret(gcsJSON),
			Path:    p.text(gcsPath),
			Default: p.boolean(gcsDefault, false),
		},
	}

	p.exclude(gcsJSON, gcsPath)
	if p.GCS.Credentials.Default {
		p.exclude(gcsDefault, gcsJSON, gcsPath)
	}
	if !p.has(gcsDefault) && !p.has(gcsJSON) && !p.has(gcsPath) {
		p.refuse(gcsDefault, "must be set unless %s%s or %s%s is; false means no credentials", Prefix, gcsJSON, Prefix, gcsPath)
	}
	p.CredentialsKey = gcsJSON
	if p.has(gcsPath) {
		p.CredentialsKey = gcsPath
	}

	p.Upload.PartSize = p.number(gcsChunk, gcsPartSize, gcs.Quantum, math.MaxInt32)
	if p.Upload.PartSize%gcs.Quantum != 0 {
		p.refuse(gcsChunk, "must be a multiple of %d", gcs.Quantum)
	}
}
