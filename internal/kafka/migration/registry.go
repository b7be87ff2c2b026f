package migration

// A Registry says how to reach the source's schema registry. All of it is secret, since a URL may hold a password.
type Registry struct {
	URL string `json:"url"`
	// CA has certificates in PEM. If there are any, they are trusted in place of the system's.
	CA string `json:"ca,omitempty"`
}
