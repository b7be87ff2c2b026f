package stores_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/store/storetest"
	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/rig"
)

func TestBytesDamagedInFlightAreRefusedWhateverTheStoreChecks(t *testing.T) {
	quirks := faultproxy.Quirks()
	headerByQuirk := map[string]string{
		"wrong CRC32C is accepted":  "Content-Md5",
		"CRC32 is not implemented":  "Content-Md5",
		"wrong CRC32C is BadDigest": "X-Amz-Checksum-Crc32c",
	}
	for quirk, header := range headerByQuirk {
		t.Run(quirk, func(t *testing.T) {
			s := rig.NewStore(t, rig.Seaweed)
			s.Proxy.Add(faultproxy.When(faultproxy.KeyHas("damaged"), faultproxy.FlipRequestByte), quirks[quirk])
			bucket := open(t, config(s))
			body := store.BytesBody(storetest.Random(1, 1000))
			require.NoError(t, bucket.Put(t.Context(), "first", body))

			err := bucket.Put(t.Context(), "damaged", body)
			assert.Equal(t, store.Corrupt, store.ClassOf(err), "%v", err)
			assert.NotEmpty(t, s.Proxy.Seen(faultproxy.KeyHas("damaged"))[0].Header.Get(header))
			assert.Equal(t, []string{"first"}, s.Objects(t))
		})
	}
}

func TestAStoreThatStopsCheckingIsNotTrustedWithDamagedBytes(t *testing.T) {
	body := store.BytesBody(storetest.Random(1, 1000))
	writes := map[string]func(store.Bucket) error{
		"an object": func(bucket store.Bucket) error { return bucket.Put(t.Context(), "key", body) },
		"a part": func(bucket store.Bucket) error {
			upload, err := bucket.CreateUpload(t.Context(), "key", "token")
			if err != nil {
				return err
			}
			_, err = bucket.PutPart(t.Context(), upload, 1, 0, body)
			return err
		},
	}
	// A history is the quirks that the store has had, one after another, before it stops checking.
	histories := [][]string{
		{"wrong CRC32C is BadDigest"},
		{"CRC32 is required"},
		{"CRC32 is required", "CRC32 is not implemented"},
	}
	for _, history := range histories {
		for kind, write := range writes {
			t.Run(fmt.Sprint(kind, " after ", history), func(t *testing.T) {
				s := rig.NewStore(t, rig.Seaweed)
				bucket := open(t, config(s))
				for _, quirk := range history {
					off := s.Proxy.Add(faultproxy.Quirks()[quirk])
					// After a refusal, the bucket chooses another checksum for the next request.
					if err := bucket.Put(t.Context(), "first", body); err != nil {
						require.NoError(t, bucket.Put(t.Context(), "first", body))
					}
					off()
				}
				s.Proxy.Add(faultproxy.FlipRequestByte)
				require.Error(t, write(bucket))
				err := write(bucket)
				assert.Equal(t, store.Corrupt, store.ClassOf(err), "%v", err)
			})
		}
	}
}
