package storetest

import (
	"testing"

	"github.com/yarder-project/yarder/internal/storage/store"
)

func TestMemoryKeepsTheContract(t *testing.T) {
	Contract(t, func(*testing.T) store.Bucket { return NewMemory() })
}
