package settings

import (
	"cmp"
	"math"
	"os"
	"regexp"
	"strings"

	"github.com/yarder-project/yarder/internal/storage/store/s3"
	"github.com/yarder-project/yarder/internal/storage/store/web"
	"github.com/yarder-project/yarder/internal/storage/upload"
)

const (
	awsProviders = "software.amazon.awssdk.auth.credentials."

	s3PartKey    = "storage.s3.multipart.upload.part.size"
	accessKeyKey = "storage.aws.access.key.id"
	secretKeyKey = "storage.aws.secret.access.key"
	tokenKey     = "storage.aws.session.token"
	keyFileKey   = "storage.aws.credentials.file"
	providerKey  = "storage.aws.credentials.provider.class"
)

var s3Keys = []string{
	"storage.s3.bucket.name", "storage.s3.region", "storage.s3.endpoint.url", "storage.s3.path.style.access.enabled",
	"storage.s3.storage.class", "storage.aws.certificate.check.enabled",
	accessKeyKey, secretKeyKey, tokenKey, keyFileKey, providerKey, s3PartKey,
}

var storageClasses = []string{
	"STANDARD", "REDUCED_REDUNDANCY", "STANDARD_IA", "ONEZONE_IA", "INTELLIGENT_TIERING", "GLACIER", "DEEP_ARCHIVE",
	"OUTPOSTS", "GLACIER_IR", "SNOW", "EXPRESS_ONEZONE", "FSX_OPENZFS", "FSX_ONTAP",
}

var providers = map[string]s3.Source{
	awsProviders + "EnvironmentVariableCredentialsProvider":  s3.Environment,
	awsProviders + "WebIdentityTokenFileCredentialsProvider": s3.WebIdentity,
	awsProviders + "ProfileCredentialsProvider":              s3.Profile,
	awsProviders + "ContainerCredentialsProvider":            s3.Container,
	awsProviders + "InstanceProfileCredentialsProvider":      s3.Instance,
	awsProviders + "AnonymousCredentialsProvider":            s3.Anonymous,
}

var (
	bucketName = regexp.MustCompile(`^(arn:\S+|[\w.:-]+)$`)
	regionName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9.-]*$`)
)

func (p *parser) s3(jvm map[string]string) {
	const bucketKey, regionKey, endpointKey = "storage.s3.bucket.name", "storage.s3.region", "storage.s3.endpoint.url"
	const classKey, verifyKey = "storage.s3.storage.class", "storage.aws.certificate.check.enabled"
	c := &s3.Config{
		Bucket:      p.required(bucketKey),
		Region:      cmp.Or(p.text(regionKey), jvm["aws.region"], os.Getenv("AWS_REGION")),
		Endpoint:    p.endpoint(endpointKey),
		PathStyle:   p.boolean("storage.s3.path.style.access.enabled", false),
		Network:     web.Network{SkipVerify: !p.boolean(verifyKey, true)},
		Credentials: p.credentials(jvm),
	}
	p.S3, p.Upload.PartSize = c, p.number(s3PartKey, upload.DefaultPartSize, s3.MinPartSize, math.MaxInt32)
	if p.CredentialsKey = providerKey; c.Credentials.Source == s3.File {
		p.CredentialsKey = keyFileKey
	}
	p.Secrets = append(p.Secrets, c.Credentials.SecretKey, c.Credentials.SessionToken)
	if c.Bucket != "" && !bucketName.MatchString(c.Bucket) {
		p.refuse(bucketKey, "%q is not a bucket's name (a path inside the bucket goes in %skey.prefix)", c.Bucket, Prefix)
	}
	if c.Region == "" {
		p.required(regionKey)
	} else if !regionName.MatchString(c.Region) {
		p.refuse(regionKey, "%q is not a region's name", c.Region)
	}
	if c.SkipVerify {
		p.warn(verifyKey, "the store's certificate is not checked, so anyone on the path can pose as the store")
	}
	if value, set := p.lookup(classKey); set {
		switch c.StorageClass, _ = p.oneOf(classKey, value, storageClasses...); c.StorageClass {
		case "STANDARD":
			c.StorageClass = ""
		case "GLACIER", "DEEP_ARCHIVE":
			p.warn(classKey, "Kafka cannot read segments in %s until they are restored", c.StorageClass)
		}
	}
}

func (p *parser) credentials(jvm map[string]string) s3.Credentials {
	static := s3.Credentials{Source: s3.Static, AccessKey: p.text(accessKeyKey), SecretKey: p.text(secretKeyKey), SessionToken: p.text(tokenKey)}
	file, class := p.text(keyFileKey), p.text(providerKey)
	hasStatic := static.AccessKey+static.SecretKey+static.SessionToken != ""
	if hasStatic && class == awsProviders+"StaticCredentialsProvider" {
		class = ""
	}
	const choose = "cannot be set together with " + Prefix + "%s; choose one source of credentials"
	switch {
	case hasStatic && file != "":
		p.refuse(keyFileKey, choose, accessKeyKey)
	case class != "" && hasStatic:
		p.refuse(providerKey, choose, accessKeyKey)
	case class != "" && file != "":
		p.refuse(providerKey, choose, keyFileKey)
	case hasStatic, class == awsProviders+"StaticCredentialsProvider":
		p.required(accessKeyKey)
		p.required(secretKeyKey)
	case file != "":
		return s3.Credentials{Source: s3.File, Path: file}
	default:
		return p.provider(class, jvm)
	}
	return static
}

func (p *parser) provider(class string, jvm map[string]string) s3.Credentials {
	if source, ok := providers[class]; ok {
		return s3.Credentials{Source: source}
	}
	keys := s3.Credentials{
		Source: s3.Static, AccessKey: trim(jvm["aws.accessKeyId"]), SessionToken: trim(jvm["aws.sessionToken"]),
		SecretKey: trim(cmp.Or(jvm["aws.secretAccessKey"], jvm["aws.secretKey"])),
	}
	switch class {
	case "", awsProviders + "DefaultCredentialsProvider":
		if keys.AccessKey+keys.SecretKey == "" {
			return s3.Credentials{Source: s3.DefaultChain}
		}
	case awsProviders + "SystemPropertyCredentialsProvider":
	default:
		p.refuse(providerKey, "%s", customClass(class, "one of the providers in "+strings.TrimSuffix(awsProviders, ".")))
		return keys
	}
	if keys.AccessKey == "" || keys.SecretKey == "" {
		p.refuse(providerKey, "the JVM's properties must set both aws.accessKeyId and aws.secretAccessKey")
	}
	return keys
}
