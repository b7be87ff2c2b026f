package console

import (
	"errors"
	"fmt"
	"time"

	"github.com/yarder-project/yarder/internal/broker/attach"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/janitor"
	"github.com/yarder-project/yarder/internal/monitor"
	"github.com/yarder-project/yarder/internal/version"
)

// A status is the body of /status. The page, /readyz and the metrics are made from one too.
type status struct {
	Version    string    `json:"version"`
	Started    time.Time `json:"started"`
	Ready      bool      `json:"ready"`
	Reason     string    `json:"reason,omitempty"`
	StoreError string    `json:"storeError,omitempty"`
	Damage     []string  `json:"damage"`

	// The rest is filled in once the broker serves.
	Cluster     string                       `json:"cluster,omitempty"`
	Advertised  string                       `json:"advertised,omitempty"`
	Broker      int32                        `json:"broker,omitempty"`
	Brokers     []brokerStatus               `json:"brokers,omitempty"`
	Store       string                       `json:"store,omitempty"`
	Connections int64                        `json:"connections"`
	WAL         *walStatus                   `json:"wal,omitempty"`
	Uploads     []monitor.Upload             `json:"uploads"`
	Jobs        map[string]janitor.JobStatus `json:"jobs,omitempty"`
	Caches      []monitor.Cache              `json:"caches,omitempty"`
	Attached    *attach.Status               `json:"attached,omitempty"`

	JournalAgeSeconds float64 `json:"journalAgeSeconds"`
}

type brokerStatus struct {
	ID   int32  `json:"id"`
	Host string `json:"host"`
	Port int32  `json:"port"`
	Rack string `json:"rack,omitempty"`
}

type walStatus struct {
	Kind     string    `json:"kind"`
	Files    int       `json:"files"`
	Bytes    int64     `json:"bytes"`
	MaxBytes int64     `json:"maxBytes"`
	Oldest   time.Time `json:"oldest,omitzero"`
}

// status describes the broker, which is nil if it does not serve yet.
func (c *Console) status(b *Broker) status {
	s := status{
		Version: version.String(),
		Started: c.started,
		Damage:  c.damage.recent(),
		Uploads: []monitor.Upload{},
	}
	if err := c.unready(b); err != nil {
		s.Reason = err.Error()
	} else {
		s.Ready = true
	}
	if err := c.Store.LastError(); err != nil {
		s.StoreError = err.Error()
	}
	if b == nil {
		return s
	}

	s.Cluster = b.ClusterID
	s.Advertised = b.Advertised
	s.Store = b.Store
	s.Connections = b.Server.Connections()
	s.Broker = b.Member.Self.ID
	for _, alive := range b.Member.Metadata().Brokers {
		s.Brokers = append(s.Brokers, brokerStatus{ID: alive.ID, Host: alive.Host, Port: alive.Port, Rack: alive.Rack})
	}
	b.Logs.describe(&s)
	return s
}

// unready returns why clients should not be sent to the broker, or nil.
func (c *Console) unready(b *Broker) error {
	if c.draining.Load() {
		return errors.New("draining")
	}
	if b == nil {
		return errors.New(*c.startingReason.Load())
	}
	if err := b.Catalog.Damage(); err != nil {
		return err
	}
	if err := b.Member.HeartbeatError(); err != nil {
		return fmt.Errorf("%w: %w", catalog.ErrUnreachable, err)
	}
	return b.Logs.unready()
}

// problems returns a line for each thing that is amiss. A broker that is ready may have some too.
func (s status) problems() []string {
	var lines []string
	if !s.Ready {
		lines = append(lines, s.Reason)
	}
	if s.StoreError != "" {
		lines = append(lines, s.StoreError)
		if s.WAL != nil && s.WAL.Bytes > 0 {
			lines = append(lines, fmt.Sprintf("%d bytes wait in the WAL, whose cap is %d", s.WAL.Bytes, s.WAL.MaxBytes))
		}
	}
	if s.Attached != nil {
		for _, line := range append([]string{s.Attached.Error}, s.Attached.Problems...) {
			if line != "" {
				lines = append(lines, line)
			}
		}
	}
	for _, finding := range s.Damage {
		lines = append(lines, "damage: "+finding)
	}
	return lines
}
