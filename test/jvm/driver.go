package jvm

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/test/servers"
)

// callTimeout is far longer than any deadline that a test gives the plugin.
const callTimeout = 10 * time.Minute

// Options say how to run a Driver's JVM.
type Options struct {
	// Aiven loads Aiven's plugin instead of Yarder's.
	Aiven bool
	// Jars is the plugin's directory, if it is not the usual one.
	Jars string
	// Tuned gives the JVM a broker's heap, collector and log level, in place of a quick start.
	Tuned bool
	// JVM holds more options for java, and Env more environment variables.
	JVM []string
	Env []string
}

// Trusting returns options for a JVM whose trust store holds this certificate alone.
func Trusting(t testing.TB, pem []byte) Options {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "ca.pem"), pem, 0o600))
	keytool := exec.CommandContext(t.Context(), "keytool",
		"-importcert", "-noprompt", "-file", "ca.pem", "-keystore", "trust.p12", "-storepass", "changeit")
	keytool.Dir = dir
	output, err := keytool.CombinedOutput()
	require.NoError(t, err, "%s", output)

	return Options{JVM: []string{
		"-Djavax.net.ssl.trustStore=" + filepath.Join(dir, "trust.p12"),
		"-Djavax.net.ssl.trustStorePassword=changeit",
	}}
}

// A Driver is a JVM with a plugin in it. Its methods may be called from any goroutine.
type Driver struct {
	*servers.Process
	dir    string
	orders io.WriteCloser

	mu      sync.Mutex
	lastID  int
	waiting map[int]chan Reply
}

// command returns the java command that runs java/Driver.java with a plugin.
func (opts Options) command(t testing.TB) *exec.Cmd {
	t.Helper()
	jar, libraries := classPath(t)

	pluginDir := filepath.Join(servers.Root(), "dist")
	pluginClass := "io.yarder.kafka.RemoteStorageManager"
	if opts.Aiven {
		var err error
		pluginDir, err = servers.AivenJars(t.Context())
		require.NoError(t, err)
		pluginClass = "io.aiven.kafka.tieredstorage.RemoteStorageManager"
	}

	base := slices.Concat(servers.QuickJVM, []string{"-Xmx128m", "-Dorg.slf4j.simpleLogger.log.io.yarder=debug"})
	if opts.Tuned {
		base = []string{"-Xmx1g", "-XX:+UseG1GC"}
	}
	cmd := exec.Command("java", slices.Concat(
		base,
		[]string{"-Dorg.slf4j.simpleLogger.showDateTime=true", "-cp", jar + ":" + libraries},
		opts.JVM,
		[]string{"io.yarder.test.Driver", filepath.Join(cmp.Or(opts.Jars, pluginDir), "*"), pluginClass},
	)...)
	cmd.Env = servers.Environment(opts.Env...)
	return cmd
}

// Start runs a JVM until the test ends, and prints its log if the test fails.
func Start(t testing.TB, opts Options) *Driver {
	t.Helper()
	cmd := opts.command(t)
	d := &Driver{dir: t.TempDir(), waiting: map[int]chan Reply{}}

	var err error
	d.orders, err = cmd.StdinPipe()
	require.NoError(t, err)
	replies, out, err := os.Pipe()
	require.NoError(t, err)
	defer out.Close()
	cmd.Stdout = out

	d.Process, err = servers.Start(cmd, filepath.Join(d.dir, "jvm.log"))
	require.NoError(t, err)
	go d.dispatch(replies)

	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the JVM's log ends:\n%s", d.Tail(60))
		}
		d.Kill()
		d.AwaitDaemons(time.Minute)
	})
	return d
}

// dispatch passes each line of the JVM's output to the call that waits for it.
func (d *Driver) dispatch(replies io.ReadCloser) {
	defer replies.Close()
	lines := bufio.NewScanner(replies)
	for lines.Scan() {
		var reply Reply
		if json.Unmarshal(lines.Bytes(), &reply) == nil {
			d.mu.Lock()
			d.waiting[reply.ID] <- reply
			delete(d.waiting, reply.ID)
			d.mu.Unlock()
		}
	}
}

// A Fault is trouble that the JVM is in during one call.
type Fault struct {
	// Error is the name of a java.lang.Error. Once the call has entered Skip of the plugin's methods, the next Times of them
	// throw it. The JVM needs an Agent for this.
	Error string `json:"error,omitempty"`
	Skip  int    `json:"skip,omitempty"`
	Times int    `json:"times,omitempty"`
	// FreeHeap fills the heap until only so many bytes are left. FullMillis keeps it so for a while before the call.
	FreeHeap   int `json:"freeHeap,omitempty"`
	FullMillis int `json:"fullMillis,omitempty"`
	// FreeFrames fills the stack until only so many small frames fit.
	FreeFrames int `json:"freeFrames,omitempty"`
	// Interrupted sets the calling thread's interrupt flag.
	Interrupted bool `json:"interrupted,omitempty"`
}

// An Order is one call; java/Driver.java says which fields each Op reads.
type Order struct {
	Op       string            `json:"op"`
	Settings map[string]string `json:"settings,omitempty"`
	Segment  *Segment          `json:"segment,omitempty"`
	Segments []*Segment        `json:"segments,omitempty"`
	Compare  bool              `json:"compare,omitempty"`
	Start    int64             `json:"start"`
	End      *int64            `json:"end,omitempty"`
	Index    string            `json:"index,omitempty"`
	Target   int               `json:"target"` // the ID of the Reply that opened a stream
	Limit    int64             `json:"limit"`
	Path     string            `json:"path,omitempty"`
	Fault    Fault             `json:"fault"`
}

// A Reply says how a call ended.
type Reply struct {
	ID int
	// Thrown is the simple name of the exception's class, or "" if the call succeeded.
	Thrown  string
	Message string
	// Custom is the custom metadata that a copy returned.
	Custom []byte
	// ThrownIn is the method where a Fault's Error was first thrown.
	ThrownIn string
	// Interrupted is the calling thread's interrupt flag after the call.
	Interrupted bool
	Beans       map[string]map[string]string
}

// Err returns nil if the call succeeded.
func (r Reply) Err() error {
	if r.Thrown == "" {
		return nil
	}
	return fmt.Errorf("%s: %s", r.Thrown, r.Message)
}

// Do makes a call and waits for its end.
func (d *Driver) Do(order Order) Reply {
	done := make(chan Reply, 1)
	d.mu.Lock()
	d.lastID++
	d.waiting[d.lastID] = done
	err := json.NewEncoder(d.orders).Encode(struct {
		ID int `json:"id"`
		Order
	}{ID: d.lastID, Order: order})
	d.mu.Unlock()
	if err != nil {
		return Reply{Thrown: "nothing", Message: err.Error()}
	}

	select {
	case reply := <-done:
		return reply
	case <-d.Ended():
		return Reply{Thrown: "nothing", Message: "the JVM has ended"}
	case <-time.After(callTimeout):
		return Reply{Thrown: "nothing", Message: "the call never ended"}
	}
}

// Go makes a call in the background.
func (d *Driver) Go(order Order) <-chan Reply {
	done := make(chan Reply, 1)
	go func() { done <- d.Do(order) }()
	return done
}

// Configure starts the plugin.
func (d *Driver) Configure(settings map[string]string) error {
	return d.Do(Order{Op: "configure", Settings: settings}).Err()
}

// Copy tiers s, and keeps its custom metadata as Kafka does.
func (d *Driver) Copy(s *Segment) error {
	reply := d.Do(Order{Op: "copy", Segment: s})
	s.Custom = reply.Custom
	return reply.Err()
}

// Consume returns the order to read segments one after another, as a consumer does.
// Each is read from the position start on, in at most so many fetches, and compared with its file.
func Consume(start, fetches int64, segments ...*Segment) Order {
	return Order{Op: "consume", Segments: segments, Start: start, Limit: fetches, Compare: true}
}

// Beans returns the attributes of the MBeans that match a pattern, by their canonical names.
func (d *Driver) Beans(pattern string) map[string]map[string]string {
	return d.Do(Order{Op: "beans", Path: pattern}).Beans
}

// Read returns up to limit bytes of the stream that an earlier call opened.
func (d *Driver) Read(stream Reply, limit int64, fault Fault) ([]byte, Reply) {
	path := filepath.Join(d.dir, fmt.Sprint("stream-", stream.ID))
	defer os.Remove(path)
	reply := d.Do(Order{Op: "read", Target: stream.ID, Limit: limit, Path: path, Fault: fault})
	data, _ := os.ReadFile(path) // A missing file means that nothing was read.
	return data, reply
}

// ReadAll opens a stream with order, and reads and closes it.
func (d *Driver) ReadAll(order Order) ([]byte, error) {
	stream := d.Do(order)
	if stream.Err() != nil {
		return nil, stream.Err()
	}
	defer d.Do(Order{Op: "closeStream", Target: stream.ID})
	data, reply := d.Read(stream, 1<<40, Fault{})
	return data, reply.Err()
}

// Verify requires that the plugin serves the segment's log and indexes as they are on disk.
func (d *Driver) Verify(t testing.TB, s *Segment) {
	t.Helper()
	log, err := d.ReadAll(Order{Op: "fetch", Segment: s})
	require.NoError(t, err)
	require.True(t, slices.Equal(s.File(t, ".log"), log), "the log differs")

	for index, ending := range Indexes {
		data, err := d.ReadAll(Order{Op: "index", Segment: s, Index: index})
		if index == "TRANSACTION" && !s.Transactions {
			require.ErrorContains(t, err, "RemoteResourceNotFoundException")
			continue
		}
		require.NoError(t, err, index)
		require.Equal(t, s.File(t, ending), data, index)
	}
}
