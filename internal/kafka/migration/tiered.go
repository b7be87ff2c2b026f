package migration

// Tiered says where a Kafka cluster has tiered its segments, and how to read them.
type Tiered struct {
	Bucket  TieredBucket  `json:"bucket"`
	Secrets TieredSecrets `json:"secrets"`
}

// A StoreKind is a kind of store, by the scheme of its URLs.
type StoreKind string

// The kinds of store.
const (
	S3        StoreKind = "s3"
	GCS       StoreKind = "gs"
	Azure     StoreKind = "azblob"
	Directory StoreKind = "file"
)

// A TieredBucket is the place of the segments. It holds no secret.
type TieredBucket struct {
	Kind StoreKind `json:"kind"`
	// Name is that of the bucket or the container, or the absolute path of a directory that every broker has.
	Name string `json:"name"`
	// Prefix begins the key of every object. It need not end in a slash.
	Prefix   string `json:"prefix,omitempty"`
	Endpoint string `json:"endpoint,omitempty"`
	// Anonymous says that S3 or GCS is asked with no credentials.
	Anonymous bool `json:"anonymous,omitempty"`

	// These are for S3.
	Region     string `json:"region,omitempty"`
	PathStyle  bool   `json:"pathStyle,omitempty"`
	SkipVerify bool   `json:"skipVerify,omitempty"`

	// These are for Azure.
	Account    string `json:"account,omitempty"`
	APIVersion string `json:"apiVersion,omitempty"`
}

// TieredSecrets open a bucket and its segments. If they hold no credentials, each broker uses those of its own environment.
type TieredSecrets struct {
	AWSAccessKey    string `json:"awsAccessKey,omitempty"`
	AWSSecretKey    string `json:"awsSecretKey,omitempty"`
	AWSSessionToken string `json:"awsSessionToken,omitempty"`

	GoogleCredentials string `json:"googleCredentials,omitempty"`

	AzureConnectionString string `json:"azureConnectionString,omitempty"`
	AzureKey              string `json:"azureKey,omitempty"`
	AzureSAS              string `json:"azureSas,omitempty"`

	// Proxy is a URL, which may hold a password.
	Proxy string `json:"proxy,omitempty"`
	// PrivateKeys has the private key of each key pair in PEM, by the pair's id.
	PrivateKeys map[string]string `json:"privateKeys,omitempty"`
}

// History changes what is done with adopted segments.
type History struct {
	// Tiered, if set, replaces the credentials and the keys for its bucket.
	Tiered *Tiered `json:"tiered,omitempty"`
	// Copy has the adopted segments copied into the cluster's own bucket, in the background.
	Copy bool `json:"copy,omitempty"`
}
