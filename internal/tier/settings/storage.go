package settings

import (
	"fmt"
	"maps"
	"math"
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

	aivenPackage = "io.aiven.kafka.tieredstorage."
	s3Class      = aivenPackage + "storage.s3.S3Storage"
	gcsClass     = aivenPackage + "storage.gcs.GcsStorage"
	azureClass   = aivenPackage + "storage.azure.AzureBlobStorage"
	dirClass     = aivenPackage + "storage.filesystem.FileSystemStorage"
)

const (
	rootKey = "storage.root"

	proxyHost     = "storage.proxy.host"
	proxyPort     = "storage.proxy.port"
	proxyUser     = "storage.proxy.username"
	proxyPassword = "storage.proxy.password"
)

// unknownClass returns the reason for refusing a Java class that is none of the known ones.
func unknownClass(class string, known ...string) string {
	return fmt.Sprintf("%q is not a class that Yarder knows, and it cannot run custom Java classes; use %s",
		class, strings.Join(known, " or "))
}

// A backend is a kind of store, with the keys that apply to it alone.
type backend struct {
	parse func()
	keys  []string
}

// storage reads the keys of the store that storage.backend.class names, and notes those of the others.
func (p *parser) storage(jvm map[string]string) {
	backends := map[string]backend{
		s3Class:    {parse: func() { p.s3(jvm) }, keys: s3Keys},
		gcsClass:   {parse: p.gcs, keys: gcsKeys},
		azureClass: {parse: p.azure, keys: azureKeys},
		dirClass:   {parse: p.directory, keys: []string{rootKey}},
	}

	chosen := p.required(backendKey)
	if _, ok := backends[chosen]; !ok && chosen != "" {
		p.refuse(backendKey, "%s", unknownClass(chosen, s3Class, gcsClass, azureClass, dirClass))
	}
	for _, class := range slices.Sorted(maps.Keys(backends)) {
		if class == chosen {
			backends[class].parse()
		} else {
			p.noteNoEffect("it is for another "+backendKey, backends[class].keys...)
		}
	}

	p.noteNoEffect("a copy always replaces what is there, as Kafka requires", "storage.overwrite.enabled")
	p.noteNoEffect("every upload carries a checksum that the store enforces",
		"storage.aws.checksum.check.enabled", "storage.s3.legacy.md5.plugin.enabled")
	p.proxy()
}

func (p *parser) proxy() {
	keys := []string{proxyHost, proxyPort, proxyUser, proxyPassword}
	if p.Network() == nil || !slices.ContainsFunc(keys, p.has) {
		p.noteNoEffect("a directory needs no proxy", keys...)
		return
	}

	p.required(proxyPort)
	host := p.required(proxyHost)
	port := p.number(proxyPort, 0, 1, math.MaxUint16)
	proxy := &url.URL{Scheme: "socks5", Host: net.JoinHostPort(host, fmt.Sprint(port))}
	if p.has(proxyUser) || p.has(proxyPassword) {
		proxy.User = url.UserPassword(p.required(proxyUser), p.secret(proxyPassword))
		p.required(proxyPassword)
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
	p.Dir = p.required(rootKey)
	if p.Dir == "" {
		return
	}

	if _, err := dir.Open(p.Dir); err != nil {
		p.refuse(rootKey, "%v", err)
	} else if err := unix.Access(p.Dir, unix.W_OK); err != nil && !p.forTool {
		p.refuse(rootKey, "cannot write to %s: %v", p.Dir, err)
	}
	if err := dir.CheckKey(p.KeyPrefix + "topic"); err != nil {
		p.refuse("key.prefix", "%v", err)
	}
}
