package clouds_test

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/jvm"
	"github.com/yarder-project/yarder/test/rig"
)

// tunnel joins each client to the loopback port that handshake returns, and counts them.
func tunnel(t *testing.T, handshake func(*bufio.Reader, io.Writer) (port string)) (port string, count *atomic.Int64) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	count = new(atomic.Int64)
	join := func(client net.Conn) {
		defer client.Close()
		input := bufio.NewReader(client)
		server, err := new(net.Dialer).DialContext(t.Context(), "tcp", "127.0.0.1:"+handshake(input, client))
		if err != nil {
			return
		}
		defer server.Close()
		count.Add(1)
		go func() { _, _ = io.Copy(server, input) }()
		_, _ = io.Copy(client, server)
	}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go join(client)
		}
	}()
	return fmt.Sprint(listener.Addr().(*net.TCPAddr).Port), count
}

// noPort is what a handshake returns when it fails. No connection can be made to it.
const noPort = "0"

// socks5 requires a user and a password, and a host by name (RFCs 1928 and 1929).
func socks5(in *bufio.Reader, out io.Writer) string {
	// field skips some bytes, and then reads a string that has its length in front.
	field := func(skip int) string {
		_, _ = in.Discard(skip)
		n, _ := in.ReadByte()
		data := make([]byte, n)
		_, _ = io.ReadFull(in, data)
		return string(data)
	}
	const (
		usePassword      = "\x05\x02"
		passwordAccepted = "\x01\x00"
		connected        = "\x05\x00\x00\x01\x00\x00\x00\x00\x00\x00"
	)

	field(1) // The methods that the client offers.
	fmt.Fprint(out, usePassword)
	if field(1) != "user" || field(0) != "p@ss word" {
		return noPort
	}
	fmt.Fprint(out, passwordAccepted)

	field(4) // The host, which is always taken to be loopback.
	var port uint16
	_ = binary.Read(in, binary.BigEndian, &port)
	fmt.Fprint(out, connected)
	return fmt.Sprint(port)
}

func httpConnect(in *bufio.Reader, out io.Writer) string {
	request, err := http.ReadRequest(in)
	if err != nil {
		return noPort
	}
	fmt.Fprint(out, "HTTP/1.1 200 OK\r\n\r\n")
	return request.URL.Port()
}

func TestEveryStoreIsReachedThroughAProxy(t *testing.T) {
	t.Parallel()
	socksPort, socksCount := tunnel(t, socks5)
	connectPort, connectCount := tunnel(t, httpConnect)
	authority := faultproxy.NewAuthority()
	options := jvm.Trusting(t, authority.PEM())
	options.Env = []string{"HTTPS_PROXY=http://127.0.0.1:" + connectPort}
	driver := jvm.Start(t, options)
	s := jvm.NewSegment(t, 1000)

	stores := map[string]map[string]string{
		"S3":    rig.NewTLSStore(t, rig.Fake, authority).Settings(t),
		"GCS":   newGCS(t, authority).settings,
		"Azure": newAzure(t, authority).settings,
	}
	// The key of each proxy's settings is the count of its connections. Without settings, HTTPS_PROXY applies.
	proxies := map[*atomic.Int64]map[string]string{
		connectCount: nil,
		socksCount: {
			"storage.proxy.host":     "127.0.0.1",
			"storage.proxy.port":     socksPort,
			"storage.proxy.username": "user",
			"storage.proxy.password": "p@ss word",
		},
	}
	for name, settings := range stores {
		// HTTPS_PROXY never applies to localhost itself.
		for key, value := range settings {
			settings[key] = strings.Replace(value, "//localhost:", "//via.localhost:", 1)
		}
		for count, proxy := range proxies {
			before := count.Load()
			again := s.Again()
			require.NoError(t, driver.Configure(rig.Merge(settings, proxy)))
			require.NoError(t, driver.Copy(again), name)
			driver.Verify(t, again)
			assert.Greater(t, count.Load(), before, name)
		}
	}
}
