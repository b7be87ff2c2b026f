// Package emulator is an S3 server for benchmarks, which runs in their own process.
package emulator

import (
	"encoding/base64"
	"encoding/binary"
	"encoding/xml"
	"fmt"
	"hash/crc32"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	proxy "github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/servers"
)

const pageSize = 1000

// A Bucket is just enough of S3, in memory, and counts what it is asked. It copies a byte once and checks no checksum
// unless it is told to, so that the processors go to the brokers.
type Bucket struct {
	server *httptest.Server
	delays Delays
	// enforcesCRC is set by EnforceCRC32C.
	enforcesCRC atomic.Bool

	mu      sync.Mutex
	objects map[string]*object
	// uploads holds the unfinished multipart uploads by their ids.
	uploads    map[string]*object
	lastUpload int
	traffic    Traffic
}

type object struct {
	key      string
	parts    [][]byte
	metadata http.Header
	modified time.Time
}

func (o *object) size() (size int) {
	for _, part := range o.parts {
		size += len(part)
	}
	return size
}

// Delays are added to the requests that carry an object's bytes.
type Delays struct{ Put, Get time.Duration }

// Start serves an empty bucket over plain HTTP, on a loopback port.
func Start(delays Delays) *Bucket {
	b := &Bucket{delays: delays, objects: map[string]*object{}, uploads: map[string]*object{}, traffic: Traffic{}}
	b.server = httptest.NewUnstartedServer(http.HandlerFunc(b.serve))
	// The server would log every download that a broker abandons.
	b.server.Config.ErrorLog = log.New(io.Discard, "", 0)
	b.server.Start()
	return b
}

// EnforceCRC32C has the bucket refuse a wrong CRC32C, as S3 does. A broker that starts after that need not compute MD5.
func (b *Bucket) EnforceCRC32C() { b.enforcesCRC.Store(true) }

func (b *Bucket) refusesCRC(r *http.Request, body []byte) bool {
	stated := r.Header.Get("X-Amz-Checksum-Crc32c")
	if !b.enforcesCRC.Load() || stated == "" {
		return false
	}
	sum := crc32.Checksum(body, crc32.MakeTable(crc32.Castagnoli))
	return stated != base64.StdEncoding.EncodeToString(binary.BigEndian.AppendUint32(nil, sum))
}

// URL returns what a broker is given as --store.
func (b *Bucket) URL() string {
	return (&servers.Bucket{Name: "bucket"}).StoreURL(b.server.URL, "kafka")
}

// Close ends the server, and frees the objects.
func (b *Bucket) Close() {
	b.server.Close()
	clear(b.objects)
	runtime.GC()
}

func (b *Bucket) serve(w http.ResponseWriter, r *http.Request) {
	request := proxy.Describe(r)
	body := make([]byte, max(0, r.ContentLength))
	if _, err := io.ReadFull(r.Body, body); err != nil {
		return
	}

	switch request.Op {
	case proxy.Get, proxy.Head:
		time.Sleep(b.delays.Get)
		b.count(request, b.get(w, r, request.Key))
		return
	case proxy.Put, proxy.Part:
		time.Sleep(b.delays.Put)
		if b.refusesCRC(r, body) {
			http.Error(w, "<Error><Code>BadDigest</Code></Error>", http.StatusBadRequest)
			return
		}
		w.Header().Set("ETag", `"1"`)
		w.Header()["X-Amz-Checksum-Crc32c"] = r.Header["X-Amz-Checksum-Crc32c"]
	}
	b.count(request, len(body))
	reply, found := b.apply(request, r, body)
	if !found {
		http.Error(w, "<Error><Code>NoSuchUpload</Code></Error>", http.StatusNotFound)
		return
	}
	_, _ = io.WriteString(w, reply) // The client may have gone.
}

// apply serves every request but those that read an object. It reports whether the upload that it names, if any, exists.
func (b *Bucket) apply(request proxy.Request, r *http.Request, body []byte) (reply string, found bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	upload := b.uploads[request.UploadID]
	if request.UploadID != "" && upload == nil {
		return "", false
	}

	switch request.Op {
	case proxy.Put:
		b.objects[request.Key] = &object{key: request.Key, parts: [][]byte{body}, metadata: r.Header, modified: time.Now()}
	case proxy.Create:
		b.lastUpload++
		b.uploads[strconv.Itoa(b.lastUpload)] = &object{key: request.Key, metadata: r.Header, modified: time.Now()}
		reply = fmt.Sprintf("<InitiateMultipartUploadResult><UploadId>%d</UploadId></InitiateMultipartUploadResult>", b.lastUpload)
	case proxy.Part:
		for len(upload.parts) < request.Part {
			upload.parts = append(upload.parts, nil)
		}
		upload.parts[request.Part-1] = body
	case proxy.ListParts:
		reply = "<ListPartsResult>" + strings.Repeat("<Part></Part>", len(upload.parts)) + "</ListPartsResult>"
	case proxy.Complete:
		b.objects[request.Key] = upload
		delete(b.uploads, request.UploadID)
		reply = "<CompleteMultipartUploadResult><ETag>1</ETag></CompleteMultipartUploadResult>"
	case proxy.Abort:
		delete(b.uploads, request.UploadID)
	case proxy.ListUploads:
		reply = "<ListMultipartUploadsResult></ListMultipartUploadsResult>"
	case proxy.List:
		reply = b.list(r.FormValue("prefix"), r.FormValue("start-after"))
	case proxy.Delete:
		delete(b.objects, request.Key)
	case proxy.DeleteMany:
		reply = b.deleteMany(body)
	}
	return reply, true
}

func (b *Bucket) list(prefix, after string) string {
	var keys []string
	for key := range b.objects {
		if strings.HasPrefix(key, prefix) && key > after {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)

	var page strings.Builder
	for _, key := range keys[:min(len(keys), pageSize)] {
		o := b.objects[key]
		fmt.Fprintf(&page, "<Contents><Key>%s</Key><Size>%d</Size><LastModified>%s</LastModified></Contents>",
			key, o.size(), o.modified.UTC().Format(time.RFC3339))
	}
	return fmt.Sprintf("<ListBucketResult><IsTruncated>%t</IsTruncated>%s</ListBucketResult>", len(keys) > pageSize, &page)
}

func (b *Bucket) deleteMany(body []byte) string {
	var wanted struct {
		Keys []string `xml:"Object>Key"`
	}
	if err := xml.Unmarshal(body, &wanted); err != nil {
		panic(err)
	}
	var deleted strings.Builder
	for _, key := range wanted.Keys {
		delete(b.objects, key)
		fmt.Fprintf(&deleted, "<Deleted><Key>%s</Key></Deleted>", key)
	}
	return "<DeleteResult>" + deleted.String() + "</DeleteResult>"
}

// get answers a GET or a HEAD, and returns the bytes that the connection took.
func (b *Bucket) get(w http.ResponseWriter, r *http.Request, key string) (sent int) {
	b.mu.Lock()
	o := b.objects[key]
	b.mu.Unlock()
	if o == nil {
		http.Error(w, "<Error><Code>NoSuchKey</Code></Error>", http.StatusNotFound)
		return 0
	}

	for name, values := range o.metadata {
		if strings.HasPrefix(name, "X-Amz-Meta-") {
			w.Header()[name] = values
		}
	}
	w.Header().Set("ETag", `"1"`)
	w.Header().Set("Last-Modified", o.modified.UTC().Format(http.TimeFormat))

	size := o.size()
	first, last := 0, size-1
	status := http.StatusOK
	// A range may lack its end, which then keeps its value.
	if n, _ := fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-%d", &first, &last); n > 0 {
		if first < 0 {
			first = max(0, size+first)
		}
		last = min(last, size-1)
		status = http.StatusPartialContent
		w.Header().Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", first, last, size))
	}
	w.Header().Set("Content-Length", strconv.Itoa(last+1-first))
	w.WriteHeader(status)
	if r.Method == http.MethodHead {
		return 0
	}

	position := 0
	for _, part := range o.parts {
		from := max(0, first-position)
		to := min(len(part), last+1-position)
		position += len(part)
		if from >= to {
			continue
		}
		n, err := w.Write(part[from:to])
		sent += n
		if err != nil {
			break
		}
	}
	return sent
}

func (b *Bucket) count(request proxy.Request, bytes int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	class := requestClass{op: request.Op, folder: folderOf(request.Key)}
	tally := b.traffic[class]
	tally.Requests++
	tally.Bytes += float64(bytes)
	b.traffic[class] = tally
}

// TakeTraffic returns what has been counted since it was last called.
func (b *Bucket) TakeTraffic() Traffic {
	b.mu.Lock()
	defer b.mu.Unlock()
	taken := maps.Clone(b.traffic)
	clear(b.traffic)
	return taken
}

// ObjectCount returns the number of objects in these folders, or in all.
func (b *Bucket) ObjectCount(folders ...Folder) (count int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for key := range b.objects {
		if len(folders) == 0 || slices.Contains(folders, folderOf(key)) {
			count++
		}
	}
	return count
}
