package protocol_test

import (
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/test/rig"
)

// A slowConn reads or writes up to step bytes, and then pauses.
type slowConn struct {
	net.Conn
	step  int
	pause time.Duration
	moved int
}

func (c *slowConn) Read(p []byte) (int, error) {
	if c.moved >= c.step {
		time.Sleep(c.pause)
		c.moved = 0
	}
	_ = c.SetReadDeadline(time.Now().Add(rig.Patience))
	n, err := c.Conn.Read(p[:min(len(p), c.step)])
	c.moved += n
	return n, err
}

func (c *slowConn) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		if written > 0 {
			time.Sleep(c.pause)
		}
		var n int
		n, err = c.Conn.Write(p[written:min(len(p), written+c.step)])
		written += n
	}
	return written, err
}

func (h *harness) dialSlowly(step int, pause time.Duration) *rig.Wire {
	return &rig.Wire{Conn: &slowConn{Conn: h.dial().Conn, step: step, pause: pause}}
}

// inBackground runs a client until the broker has stopped.
func (h *harness) inBackground(client func()) {
	var running sync.WaitGroup
	running.Go(client)
	h.Cleanup(func() {
		h.stop()
		running.Wait()
	})
}

// useTLS gives the broker a self-signed certificate, which the clients trust.
func (h *harness) useTLS() {
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(h, err)
	template := &x509.Certificate{DNSNames: []string{"broker"}, NotAfter: time.Now().Add(24 * time.Hour)}
	der, err := x509.CreateCertificate(rand.NewChaCha8([32]byte{}), template, template, public, private)
	require.NoError(h, err)
	certificate, err := x509.ParseCertificate(der)
	require.NoError(h, err)

	h.clientTLS = &tls.Config{ServerName: "broker", RootCAs: x509.NewCertPool()}
	h.clientTLS.RootCAs.AddCert(certificate)
	pair := tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}
	h.serverTLS = &tls.Config{Certificates: []tls.Certificate{pair}, SessionTicketsDisabled: true}
}

// framed returns a request as it goes over the wire.
func framed(request kmsg.Request) []byte {
	return kmsg.NewRequestFormatter().AppendRequest(nil, request, 1)
}

func TestClientsThatDoNotReadTheirFetchesDelayNobody(t *testing.T) {
	t.Parallel()
	tests := map[string]func(*harness){
		"from the store": func(*harness) {},
		"from the cache": func(h *harness) { h.tailBytes = 64 * mib },
		"under TLS":      (*harness).useTLS,
	}
	for name, prepare := range tests {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h := newHarness(t)
				prepare(h)
				h.start()
				h.createTopic("t", 4)
				const batches = 10
				for seed := range batches {
					h.produce(produceRequest("t", seed, 200*kib, upTo(4)...))
				}

				for i := range 100 {
					w := h.dial()
					require.NoError(t, w.Send(fetchRequest("t", upTo(4)...)))
					// Half of them read a little now and then, and the rest read nothing.
					if i%2 == 0 {
						slow := &slowConn{Conn: w, step: 4 * kib, pause: 300 * time.Millisecond}
						h.inBackground(func() { _, _ = io.Copy(io.Discard, slow) })
					}
				}

				for range 3 {
					synctest.Wait()
					w := h.dial()
					request := fetchRequest("t", upTo(4)...)
					assert.Less(t, took(func() { consumeUpTo(t, w, request, batches) }), time.Second)
					assert.LessOrEqual(t, h.metric("yarder_buffer_bytes", "records"), 9.0*mib)
					time.Sleep(3 * time.Second)
				}
				assert.Zero(t, h.metric("yarder_connections_dropped_total", ""))
			})
		})
	}
}

func TestSlowConsumersGetEveryByteWhileMemoryIsShort(t *testing.T) {
	t.Parallel()
	for seed := range uint64(4) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			h := newHarness(t)
			h.settings.BufferBytes = mib
			// Every other run has a tail cache.
			h.tailBytes = int64(seed%2) * mib
			h.start()
			h.createTopic("t", 5)
			const batches = 12
			for i := range batches {
				sizes := []int{1, 3000, 40 * kib, 300 * kib}
				h.produce(produceRequest("t", i, sizes[random.IntN(len(sizes))], upTo(5)...))
			}

			var consumers sync.WaitGroup
			for range 10 {
				w := h.dialSlowly(20*kib+random.IntN(100*kib), 300*time.Millisecond)
				consumers.Go(func() { consumeUpTo(t, w, fetchRequest("t", upTo(5)...), batches) })
			}
			consumers.Wait()
			assert.Positive(t, h.metric("yarder_fetches_unloaded_total", ""))
			synctest.Wait()
			assert.Zero(t, h.metric("yarder_buffer_bytes", ""))
		})
	}
}

func TestAnAnswerWhoseRestHasBeenDeletedIsCutOff(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t)
		h.settings.BufferBytes = mib
		h.start()
		h.createTopic("t", 1)
		h.produce(produceRequest("t", 0, 900*kib, 0))

		// One consumer stalls, and a second needs its memory, so that its records are dropped.
		stalled := h.dial()
		require.NoError(t, stalled.Send(fetchRequest("t", 0)))
		time.Sleep(time.Second)
		consumeUpTo(t, h.dial(), fetchRequest("t", 0), 1)

		// They are deleted before it reads on.
		h.produce(produceRequest("t", 1, 900*kib, 0))
		rig.Ask[*kmsg.DeleteRecordsResponse](t, h.dial(), &kmsg.DeleteRecordsRequest{Topics: []kmsg.DeleteRecordsRequestTopic{
			{Topic: "t", Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: 1}}},
		}})
		_, err := stalled.Receive()
		assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
	})
}

func TestClientsThatDoNotFinishTheirRequestsDelayNobody(t *testing.T) {
	t.Parallel()
	tests := map[string]struct {
		// Each client sends the first sent bytes of a request of size bytes. With trickle, it sends the rest slowly.
		size, sent int
		trickle    bool
	}{
		"announce a huge one":  {size: 20 * mib, sent: 5 * kib},
		"trickle a large one":  {size: 4 * mib, sent: 5 * kib, trickle: true},
		"stop just before end": {size: 4 * mib, sent: 4*mib - kib},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h := newHarness(t)
				h.settings.BufferBytes = 32 * mib
				h.start()
				h.createTopic("t", 1)
				data := framed(produceRequest("t", 0, test.size, 0))
				for range 100 {
					w := h.dial()
					h.inBackground(func() {
						_, err := w.Write(data[:test.sent])
						if err == nil && test.trickle {
							_, _ = (&slowConn{Conn: w, step: 10 * kib, pause: time.Second}).Write(data[test.sent:])
						}
					})
				}
				synctest.Wait()

				sizes := []int{10, mib}
				if test.sent < mib {
					sizes = append(sizes, 20*mib)
				}
				for _, size := range sizes {
					request := produceRequest("t", 1, size, 0)
					assert.Less(t, took(func() { h.produce(request) }), 100*time.Millisecond, "%d bytes", size)
				}
				assert.LessOrEqual(t, h.metric("yarder_buffer_bytes", "arriving"), 32.0*mib)

				// A client that is merely slow is still served.
				slow := h.dialSlowly(20*kib, time.Second)
				response := rig.Ask[*kmsg.ProduceResponse](t, slow, produceRequest("t", 2, 500*kib, 0))
				assert.Zero(t, response.Topics[0].Partitions[0].ErrorCode)
			})
		})
	}
}

func TestRequestsThatTogetherExceedTheBufferAllArrive(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t)
		h.settings.BufferBytes = mib
		h.start()
		h.createTopic("t", 1)
		var producers sync.WaitGroup
		for i := range 30 {
			w := h.dialSlowly(64*kib, 10*time.Millisecond)
			request := produceRequest("t", i, (1+i)*50*kib, 0)
			producers.Go(func() {
				assert.Zero(t, rig.Ask[*kmsg.ProduceResponse](t, w, request).Topics[0].Partitions[0].ErrorCode)
			})
		}
		producers.Wait()
		synctest.Wait()
		assert.Zero(t, h.metric("yarder_buffer_bytes", ""))
	})
}

func TestRequestsBehindAnAnswerThatDoesNotLeaveDelayNobody(t *testing.T) {
	t.Parallel()
	longPoll := fetchRequest("idle", 0)
	longPoll.MaxWaitMillis = 60_000
	// Each client sends this first, then two Produce requests, and reads nothing.
	firstRequests := map[string][]byte{"a long poll": framed(longPoll), "an unread acknowledgement": nil}
	for name, first := range firstRequests {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h := newHarness(t).start()
				h.createTopic("t", 1)
				h.createTopic("idle", 1)
				data := framed(produceRequest("t", 0, mib, 0))
				for range 8 {
					w := h.dial()
					h.inBackground(func() { _, _ = (&net.Buffers{first, data, data}).WriteTo(w) })
				}
				time.Sleep(2 * time.Second)
				assert.Less(t, took(func() { h.produce(produceRequest("t", 1, mib, 0)) }), 100*time.Millisecond)
			})
		})
	}
}

func TestUnreadAnswersOfOtherKindsAreBounded(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t)
		h.settings.BufferBytes = mib
		h.start()
		h.createTopic("t", 5000)
		for range 30 {
			require.NoError(t, h.dial().Send(&kmsg.MetadataRequest{Version: 12}))
		}
		time.Sleep(2 * time.Second)
		assert.InDelta(t, 8, h.metric("yarder_connections", ""), 3, "each answer has 130 KB")
		assert.LessOrEqual(t, h.metric("yarder_buffer_bytes", "answers"), 1.0*mib)
	})
}

func TestLargeFetchesStopWaitingAtTheLimit(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t)
		h.settings.BufferBytes = mib
		h.start()
		h.createTopic("t", 1000)
		large := fetchRequest("t", upTo(1000)...)
		large.MaxWaitMillis = 5000
		small := fetchRequest("t", 0)
		small.MaxWaitMillis = 5000

		for range 10 {
			require.NoError(t, h.dial().Send(large))
		}
		synctest.Wait()
		w := h.dial()
		assert.Zero(t, took(func() { consume(t, w, large) }))
		assert.Equal(t, 500*time.Millisecond, took(func() { consume(t, w, large) }), "its client must not spin")
		assert.Equal(t, 5*time.Second, took(func() { consume(t, h.dial(), small) }))
		assert.Equal(t, 5*time.Second, took(func() { consume(t, w, large) }), "the others have ended")
	})
}
