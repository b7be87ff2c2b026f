package settings

import (
	"fmt"
	"maps"
	"net"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/yarder-project/yarder/internal/storage/store/dir"
	"github.com/yarder-project/yarder/internal/storage/store/web"
)

const (
	backendKey = "storage.backend.class"

	aiven      = "io.aiven.kafka.tieredstorage."
	s3Class    = aiven + "storage.s3.S3Storage"
	gcsClass   = aiven + "storage.gcs.GcsStorage"
	azureClass = aiven + "storage.azure.AzureBlobStorage"
	dirClass   = aiven + "storage.filesystem.FileSystemStorage"
)

func customClass(class string, known ...string) string {
	return fmt.Sprintf("%q is not a class that Yarder knows, and it cannot run custom Java classes; use %s", class, strings.Join(known, " or "))
}

func (p *parser) storage(jvm map[string]string) {
	backends := map[string]struct {
		parse func()
		keys  []string
	}{
		s3Class: {func() { p.s3(jvm) }, s3Keys}, gcsClass: {p.gcs, gcsKeys}, azureClass: {p.azure, azureKeys}, dirClass: {p.directory, []string{"storage.root"}},
	}
	chosen := p.required(backendKey)
	if _, ok := backends[chosen]; !ok && chosen != "" {
		p.refuse(backendKey, "%s", customClass(chosen, s3Class, gcsClass, azureClass, dirClass))
	}
	for _, class := range slices.Sorted(maps.Keys(backends)) {
		if class == chosen {
			backends[class].parse()
		} else {
			p.note("it is for another "+backendKey, backends[class].keys...)
		}
	}
	p.note("a copy always replaces what is there, as Kafka requires", "storage.overwrite.enabled")
	p.note("every upload carries a checksum that the store enforces", "storage.aws.checksum.check.enabled", "storage.s3.legacy.md5.plugin.enabled")
	p.proxy()
}

func (p *parser) proxy() {
	const hostKey, portKey, userKey, passwordKey = "storage.proxy.host", "storage.proxy.port", "storage.proxy.username", "storage.proxy.password"
	keys := []string{hostKey, portKey, userKey, passwordKey}
	if p.Network() == nil || !slices.ContainsFunc(keys, p.has) {
		p.note("a directory needs no proxy", keys...)
		return
	}
	p.required(portKey)
	proxy := &url.URL{Scheme: "socks5", Host: net.JoinHostPort(p.required(hostKey), fmt.Sprint(p.number(portKey, 0, 1, 65535)))}
	if p.has(userKey) || p.has(passwordKey) {
		proxy.User = url.UserPassword(p.required(userKey), p.secret(passwordKey))
		p.required(passwordKey)
	}
	p.Network().Proxy = proxy
}

// endpoint reads the URL of a store, which may be absent.
func (p *parser) endpoint(key string) string {
	endpoint := p.text(key)
	if err := web.CheckEndpoint(endpoint); err != nil && endpoint != "" {
		p.refuse(key, "%v", err)
	}
	return endpoint
}

func (p *parser) directory() {
	const key = "storage.root"
	if p.Dir = p.required(key); p.Dir == "" {
		return
	}
	if _, err := dir.Open(p.Dir); err != nil {
		p.refuse(key, "%v", err)
	} else if err := unix.Access(p.Dir, unix.W_OK); err != nil && !p.guest {
		p.refuse(key, "cannot write to %s: %v", p.Dir, err)
	}
	if err := dir.CheckKey(p.KeyPrefix + "topic"); err != nil {
		p.refuse("key.prefix", "%v", err)
	}
}
