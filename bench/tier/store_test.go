package tier_test

import (
	"bufio"
	"encoding/base64"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	farDelay  = 30 * time.Millisecond
	farRate   = 90e6 // bytes a second, for each request
	pieceSize = 256 << 10
)

// A bucket is just enough of S3, in memory, so that the processors go to the plugin. It enforces CRC32C as AWS does.
type bucket struct {
	// far gives each request the delay and the rate of a store that is far away.
	far atomic.Bool
	// discard drops the bytes of logs, where only copies are measured.
	discard bool

	received, sent atomic.Int64

	mu      sync.Mutex
	objects map[string][]byte
	// parts holds the parts of each upload, by the object's key and the part's number.
	parts map[string]map[int][]byte
}

func newBucket(discard bool) *bucket {
	return &bucket{discard: discard, objects: map[string][]byte{}, parts: map[string]map[int][]byte{}}
}

func (b *bucket) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if b.far.Load() {
		time.Sleep(farDelay)
	}
	_, key, _ := strings.Cut(r.URL.Path[1:], "/")
	switch {
	case r.Method == http.MethodPut:
		b.put(w, r, key)
	case r.Method == http.MethodGet && key != "":
		b.get(w, r, key)
	default:
		_, _ = io.Copy(io.Discard, r.Body)
		_, _ = io.WriteString(w, b.serveMetadata(r, key))
	}
}

// serveMetadata answers the requests that carry no object's bytes: creating and completing an upload, and listing.
func (b *bucket) serveMetadata(r *http.Request, key string) (reply string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	query := r.URL.Query()
	switch {
	case query.Has("uploads"):
		b.parts[key] = map[int][]byte{}
		return "<InitiateMultipartUploadResult><UploadId>1</UploadId></InitiateMultipartUploadResult>"
	case r.Method == http.MethodPost:
		parts := make([][]byte, len(b.parts[key]))
		for number, part := range b.parts[key] {
			parts[number-1] = part
		}
		b.objects[key] = slices.Concat(parts...)
		delete(b.parts, key)
		return "<CompleteMultipartUploadResult><ETag>1</ETag></CompleteMultipartUploadResult>"
	case r.Method == http.MethodGet:
		var list strings.Builder
		for _, key := range slices.Sorted(maps.Keys(b.objects)) {
			if strings.HasPrefix(key, query.Get("prefix")) && key > query.Get("start-after") {
				fmt.Fprintf(&list, "<Contents><Key>%s</Key><Size>%d</Size></Contents>", key, len(b.objects[key]))
			}
		}
		return "<ListBucketResult>" + list.String() + "</ListBucketResult>"
	}
	return ""
}

// pace returns a function that waits until so many bytes more may have moved.
func (b *bucket) pace() func(n int) {
	due := time.Now()
	return func(n int) {
		if b.far.Load() {
			due = due.Add(time.Duration(float64(n) / farRate * float64(time.Second)))
			time.Sleep(time.Until(due))
		}
	}
}

var buffers = sync.Pool{New: func() any { return new([pieceSize]byte) }}

func (b *bucket) put(w http.ResponseWriter, r *http.Request, key string) {
	buf := buffers.Get().(*[pieceSize]byte)
	defer buffers.Put(buf)
	var body io.Reader = r.Body
	if strings.HasPrefix(r.Header.Get("X-Amz-Content-Sha256"), "STREAMING-") {
		body = &chunked{from: bufio.NewReader(body)}
	}

	var data []byte
	keep := !b.discard || !strings.HasSuffix(key, ".log")
	crc := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	wait := b.pace()
	for {
		n, err := io.ReadFull(body, buf[:])
		crc.Write(buf[:n])
		b.received.Add(int64(n))
		if keep {
			data = append(data, buf[:n]...)
		}
		wait(n)
		if err != nil {
			break
		}
	}
	_, _ = io.Copy(io.Discard, r.Body)

	if stated := r.Header.Get("X-Amz-Checksum-Crc32c"); stated != "" && stated != base64.StdEncoding.EncodeToString(crc.Sum(nil)) {
		http.Error(w, "<Error><Code>BadDigest</Code></Error>", http.StatusBadRequest)
		return
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	if number, err := strconv.Atoi(r.URL.Query().Get("partNumber")); err == nil {
		b.parts[key][number] = data
	} else {
		b.objects[key] = data
	}
	w.Header().Set("ETag", `"1"`)
	w.Header()["X-Amz-Checksum-Crc32c"] = r.Header["X-Amz-Checksum-Crc32c"]
}

func (b *bucket) get(w http.ResponseWriter, r *http.Request, key string) {
	b.mu.Lock()
	data, ok := b.objects[key]
	b.mu.Unlock()
	if !ok {
		http.Error(w, "<Error><Code>NoSuchKey</Code></Error>", http.StatusNotFound)
		return
	}

	first, last := 0, len(data)-1
	status := http.StatusOK
	if n, _ := fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-%d", &first, &last); n > 0 {
		last = min(last, len(data)-1)
		status = http.StatusPartialContent
		w.Header().Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", first, last, len(data)))
	}
	w.Header().Set("Content-Length", strconv.Itoa(last+1-first))
	w.WriteHeader(status)

	wait := b.pace()
	for piece := range slices.Chunk(data[first:last+1], pieceSize) {
		wait(len(piece))
		n, err := w.Write(piece)
		b.sent.Add(int64(n))
		if err != nil {
			return
		}
	}
}

// chunked undoes the aws-chunked encoding, and ignores its signatures.
type chunked struct {
	from *bufio.Reader
	left int64
}

func (c *chunked) Read(p []byte) (int, error) {
	for c.left == 0 {
		line, err := c.from.ReadString('\n')
		size, _, _ := strings.Cut(strings.TrimSpace(line), ";")
		if err != nil || size == "0" {
			return 0, io.EOF
		}
		// The line after a chunk is empty, which leaves the size at zero.
		c.left, _ = strconv.ParseInt(size, 16, 64)
	}
	n, err := c.from.Read(p[:min(int64(len(p)), c.left)])
	c.left -= int64(n)
	return n, err
}
