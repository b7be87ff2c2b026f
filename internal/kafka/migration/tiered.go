package migration

// Tiered says where a Kafka cluster has tiered its segments, and how to read them.
type Tiered struct {
	// Settings are the plugin's, without rsm.config. before their names. They are secret.
	Settings map[string]string `json:"settings"`
}

// History changes what is done with adopted segments.
type History struct {
	// Tiered, if set, replaces the credentials and the keys for its bucket.
	Tiered *Tiered `json:"tiered,omitempty"`
	// Copy has the adopted segments copied into the cluster's own bucket, in the background.
	Copy bool `json:"copy,omitempty"`
}
