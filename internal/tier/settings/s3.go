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
	s3Bucket       = "storage.s3.bucket.name"
	s3Region       = "storage.s3.region"
	s3Endpoint     = "storage.s3.endpoint.url"
	s3PathStyle    = "storage.s3.path.style.access.enabled"
	s3StorageClass = "storage.s3.storage.class"
	s3PartSize     = "storage.s3.multipart.upload.part.size"

	awsCheckCertificate = "storage.aws.certificate.check.enabled"
	awsAccessKey        = "storage.aws.access.key.id"
	awsSecretKey        = "storage.aws.secret.access.key"
	awsToken            = "storage.aws.session.token"
	awsKeyFile          = "storage.aws.credentials.file"
	awsProvider         = "storage.aws.credentials.provider.class"
)

var s3Keys = []string{
	s3Bucket, s3Region, s3Endpoint, s3PathStyle, s3StorageClass, awsCheckCertificate,
	awsAccessKey, awsSecretKey, awsToken, awsKeyFile, awsProvider, s3PartSize,
}

var storageClasses = []string{
	"STANDARD", "REDUCED_REDUNDANCY", "STANDARD_IA", "ONEZONE_IA", "INTELLIGENT_TIERING", "GLACIER", "DEEP_ARCHIVE",
	"OUTPOSTS", "GLACIER_IR", "SNOW", "EXPRESS_ONEZONE", "FSX_OPENZFS", "FSX_ONTAP",
}

const (
	providerPackage = "software.amazon.awssdk.auth.credentials."
	staticProvider  = providerPackage + "StaticCredentialsProvider"
)

// providers maps the credentials providers of the AWS SDK for Java to their equivalents here.
var providers = map[string]s3.Source{
	providerPackage + "EnvironmentVariableCredentialsProvider":  s3.Environment,
	providerPackage + "WebIdentityTokenFileCredentialsProvider": s3.WebIdentity,
	providerPackage + "ProfileCredentialsProvider":              s3.Profile,
	providerPackage + "ContainerCredentialsProvider":            s3.Container,
	providerPackage + "InstanceProfileCredentialsProvider":      s3.Instance,
	providerPackage + "AnonymousCredentialsProvider":            s3.Anonymous,
}

var (
	bucketName = regexp.MustCompile(`^(arn:\S+|[\w.:-]+)$`)
	regionName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9.-]*$`)
)

func (p *parser) s3(jvm map[string]string) {
	config := &s3.Config{
		Bucket:      p.required(s3Bucket),
		Region:      cmp.Or(p.text(s3Region), jvm["aws.region"], os.Getenv("AWS_REGION")),
		Endpoint:    p.endpoint(s3Endpoint),
		PathStyle:   p.boolean(s3PathStyle, false),
		Network:     web.Network{SkipVerify: !p.boolean(awsCheckCertificate, true)},
		Credentials: p.awsCredentials(jvm),
	}
	p.S3 = config
	p.Upload.PartSize = p.number(s3PartSize, upload.DefaultPartSize, s3.MinPartSize, math.MaxInt32)

	p.CredentialsKey = awsProvider
	if config.Credentials.Source == s3.File {
		p.CredentialsKey = awsKeyFile
	}
	p.Secrets = append(p.Secrets, config.Credentials.SecretKey, config.Credentials.SessionToken)

	if config.Bucket != "" && !bucketName.MatchString(config.Bucket) {
		p.refuse(s3Bucket, "%q is not a bucket's name (a path inside the bucket goes in %skey.prefix)", config.Bucket, Prefix)
	}
	if config.Region == "" {
		p.required(s3Region)
	} else if !regionName.MatchString(config.Region) {
		p.refuse(s3Region, "%q is not a region's name", config.Region)
	}
	if config.SkipVerify {
		p.warn(awsCheckCertificate, "the store's certificate is not checked, so anyone on the path can pose as the store")
	}
	config.StorageClass = p.storageClass()
}

// storageClass returns the storage class to ask for, or "" for the standard one.
func (p *parser) storageClass() string {
	value, set := p.lookup(s3StorageClass)
	if !set {
		return ""
	}

	class, _ := p.oneOf(s3StorageClass, value, storageClasses...)
	switch class {
	case "STANDARD":
		return ""
	case "GLACIER", "DEEP_ARCHIVE":
		p.warn(s3StorageClass, "Kafka cannot read segments in %s until they are restored", class)
	}
	return class
}

// awsCredentials chooses among keys in the settings, a file of keys, and a provider class. At most one may be set.
func (p *parser) awsCredentials(jvm map[string]string) s3.Credentials {
	static := s3.Credentials{
		Source:       s3.Static,
		AccessKey:    p.text(awsAccessKey),
		SecretKey:    p.text(awsSecretKey),
		SessionToken: p.text(awsToken),
	}
	file := p.text(awsKeyFile)
	class := p.text(awsProvider)
	hasStatic := static.AccessKey+static.SecretKey+static.SessionToken != ""
	if hasStatic && class == staticProvider {
		// This class only confirms the keys, so it is not a second source.
		class = ""
	}

	const choose = "cannot be set together with " + Prefix + "%s; choose one source of credentials"
	switch {
	case hasStatic && file != "":
		p.refuse(awsKeyFile, choose, awsAccessKey)
	case class != "" && hasStatic:
		p.refuse(awsProvider, choose, awsAccessKey)
	case class != "" && file != "":
		p.refuse(awsProvider, choose, awsKeyFile)
	case hasStatic, class == staticProvider:
		p.required(awsAccessKey)
		p.required(awsSecretKey)
	case file != "":
		return s3.Credentials{Source: s3.File, Path: file}
	default:
		return p.provider(class, jvm)
	}
	return static
}

// provider returns the credentials that a provider class would find. With no class, it acts as the SDK's default chain
// for Java does, which looks at the JVM's system properties first.
func (p *parser) provider(class string, jvm map[string]string) s3.Credentials {
	if source, ok := providers[class]; ok {
		return s3.Credentials{Source: source}
	}

	keys := s3.Credentials{
		Source:       s3.Static,
		AccessKey:    trim(jvm["aws.accessKeyId"]),
		SecretKey:    trim(cmp.Or(jvm["aws.secretAccessKey"], jvm["aws.secretKey"])),
		SessionToken: trim(jvm["aws.sessionToken"]),
	}
	switch class {
	case "", providerPackage + "DefaultCredentialsProvider":
		if keys.AccessKey+keys.SecretKey == "" {
			return s3.Credentials{Source: s3.DefaultChain}
		}
	case providerPackage + "SystemPropertyCredentialsProvider":
		// The keys must be in the system properties, which is checked below.
	default:
		p.refuse(awsProvider, "%s", unknownClass(class, "one of the providers in "+strings.TrimSuffix(providerPackage, ".")))
		return keys
	}

	if keys.AccessKey == "" || keys.SecretKey == "" {
		p.refuse(awsProvider, "the JVM's properties must set both aws.accessKeyId and aws.secretAccessKey")
	}
	return keys
}
