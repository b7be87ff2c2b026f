package segment

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/yarder-project/yarder/internal/storage/store"
)

// keySamples is how many of a partition's manifests SampleActiveKey reads.
const keySamples = 4

// TryActive reports whether a manifest names the active pair, and if so, whether the ring's key under that id opens it.
// A manifest holds only the id, so trying is the one way to tell a wrong key file from the right one.
func (r KeyRing) TryActive(data []byte) (named, opens bool) {
	m, err := parseManifest(data)
	if err != nil || m.Encryption == nil {
		return false, false
	}
	id, _, _ := strings.Cut(m.Encryption.DataKey, ":")
	if id != r.Active {
		return false, false
	}
	_, err = r.unwrap(m.Encryption.DataKey)
	return true, err == nil
}

// A KeyTrial is the keys of manifests that name the active pair, by whether the ring's key opens them.
type KeyTrial struct {
	Opened, Unopened []string
}

// SampleActiveKey tries the active key on a few segments of a sibling's partition: the newest, and others spread over its history.
// Each request gets one try.
func (r *Reader) SampleActiveKey(ctx context.Context, sibling Name, trial *KeyTrial) error {
	var manifests []string
	err := store.Walk(ctx, r.bucket, sibling.folder(), r.sendOnce, func(page []store.Info) {
		for _, info := range page {
			if strings.HasSuffix(info.Key, manifestSuffix) {
				manifests = append(manifests, info.Key)
			}
		}
	})
	if err != nil {
		return err
	}
	slices.Sort(manifests)
	stride := max(1, (len(manifests)+keySamples-1)/keySamples)
	for i := len(manifests) - 1; i >= 0; i -= stride {
		key := manifests[i]
		var data []byte
		err := r.sendOnce(ctx, func(ctx context.Context) error {
			object, err := r.bucket.Get(ctx, key, 0, store.ToEnd)
			if err != nil {
				return err
			}
			data, err = io.ReadAll(io.LimitReader(object, MaxManifestSize))
			return errors.Join(err, object.Close())
		})
		if store.ClassOf(err) == store.NotFound {
			continue
		}
		if err != nil {
			return fmt.Errorf("read %s: %w", key, err)
		}
		named, opens := r.opts.Keys.TryActive(data)
		if opens {
			trial.Opened = append(trial.Opened, key)
		} else if named {
			trial.Unopened = append(trial.Unopened, key)
		}
	}
	return nil
}
