package s3

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/credentials/endpointcreds"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go/logging"

	"github.com/yarder-project/yarder/internal/storage/store/web"
)

// A Source is a place that credentials come from.
type Source string

// The sources. DefaultChain picks the first of Environment, WebIdentity, Profile,
// Container and Instance that shows any sign of being set up.
const (
	DefaultChain Source = ""
	Static       Source = "the configured keys"
	File         Source = "the credentials file"
	Environment  Source = "the environment"
	WebIdentity  Source = "the web identity token"
	Profile      Source = "the AWS profile"
	Container    Source = "the container's credentials endpoint"
	Instance     Source = "the instance role"
	Anonymous    Source = "nowhere"
)

// Credentials chooses an identity. Exactly one source is used: when it is
// broken, requests fail, and no other identity takes its place.
type Credentials struct {
	Source Source
	// These are the keys of the Static source.
	AccessKey, SecretKey, SessionToken string
	// Path is the Java properties file of the File source. It is read again whenever it changes.
	Path string
	// Warn is told when Path turns bad and the keys last read from it stay in use.
	Warn func(error)
}

// identityTimeout limits a request for credentials or for an S3 Express session.
const identityTimeout = 20 * time.Second

// identityError is a failure to obtain credentials, as opposed to the store's refusal of them.
type identityError struct {
	source Source
	err    error
}

func (e *identityError) Error() string {
	return fmt.Sprintf("get AWS credentials from %s: %v", e.source, e.err)
}

// load returns the SDK's settings with the chosen identity in them.
func (c Credentials) load(ctx context.Context, region string, network web.Network) (aws.Config, error) {
	env, err := config.NewEnvConfig()
	if err != nil {
		return aws.Config{}, err
	}
	if c.Source == DefaultChain {
		c.Source, err = pickSource(ctx, env)
		if err != nil {
			return aws.Config{}, &identityError{source: Profile, err: err}
		}
	}

	options := []func(*config.LoadOptions) error{
		config.WithRegion(region),
		config.WithHTTPClient(identityClient(network)),
		config.WithLogger(logging.Nop{}),
	}
	// The settings are loaded as anonymous, so that the SDK does not look for an identity by itself.
	anonymous := append(slices.Clone(options), config.WithCredentialsProvider(aws.AnonymousCredentials{}))
	cfg, err := config.LoadDefaultConfig(ctx, anonymous...)
	if err != nil {
		return aws.Config{}, &identityError{source: c.Source, err: err}
	}

	chosen := &identity{source: c.Source}
	switch c.Source {
	case Anonymous:
		return cfg, nil
	case File:
		chosen.keys = followKeyFile(c.Path, c.Warn).Get
	case Profile:
		chosen.keys = followProfile(ctx, env, options).Get
	default:
		chosen.keys = sync.OnceValues(func() (*keyCache, error) { return c.cache(env, cfg) })
	}
	// Asking once now reports a source that is set up wrongly before any request needs it.
	if _, err := chosen.keys(); err != nil {
		return aws.Config{}, &identityError{source: c.Source, err: err}
	}

	withIdentity := cfg.Copy()
	withIdentity.Credentials = chosen
	return withIdentity, nil
}

// identityClient returns the HTTP client that talks to credential services such as STS.
func identityClient(network web.Network) *awshttp.BuildableClient {
	return awshttp.NewBuildableClient().WithTimeout(identityTimeout).WithTransportOptions(func(t *http.Transport) {
		t.TLSClientConfig = &tls.Config{RootCAs: network.RootCAs}
		t.Proxy = network.ProxyFor
		t.DisableKeepAlives = true
	})
}

// pickSource resolves DefaultChain. A source that is only partly set up is picked too, so that
// the mistake is reported instead of being hidden by the next source.
func pickSource(ctx context.Context, env config.EnvConfig) (Source, error) {
	switch {
	case keysInEnvironment() != aws.Credentials{}:
		return Environment, nil
	case env.WebIdentityTokenFilePath != "":
		return WebIdentity, nil
	}

	hasIdentity, err := profileHasIdentity(ctx, env)
	switch {
	case err != nil:
		return "", err
	case hasIdentity || env.SharedConfigProfile != "":
		return Profile, nil
	case env.ContainerCredentialsEndpoint != "" || env.ContainerCredentialsRelativePath != "":
		return Container, nil
	}
	return Instance, nil
}

func keysInEnvironment() aws.Credentials {
	return aws.Credentials{
		AccessKeyID:     cmp.Or(os.Getenv("AWS_ACCESS_KEY_ID"), os.Getenv("AWS_ACCESS_KEY")),
		SecretAccessKey: cmp.Or(os.Getenv("AWS_SECRET_ACCESS_KEY"), os.Getenv("AWS_SECRET_KEY")),
		SessionToken:    os.Getenv("AWS_SESSION_TOKEN"),
	}
}

// cache returns the keys of a source that is not kept in files.
func (c Credentials) cache(env config.EnvConfig, cfg aws.Config) (*keyCache, error) {
	provider, err := c.provider(env, cfg)
	if err != nil {
		return nil, err
	}
	cache := cacheKeys(provider)
	// The SDK cuts the stated life of an instance's keys to an hour, though they last for several.
	// So while the metadata service is away, it is for the store to say when they have expired.
	cache.OutliveExpiry = c.Source == Instance
	return cache, nil
}

// provider returns the SDK's provider for a source that is not kept in files.
func (c Credentials) provider(env config.EnvConfig, cfg aws.Config) (aws.CredentialsProvider, error) {
	switch c.Source {
	case Static:
		return credentials.NewStaticCredentialsProvider(c.AccessKey, c.SecretKey, c.SessionToken), nil
	case Environment:
		keys := keysInEnvironment()
		if !keys.HasKeys() {
			return nil, errors.New("both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY must be set")
		}
		return credentials.StaticCredentialsProvider{Value: keys}, nil
	case WebIdentity:
		if env.WebIdentityTokenFilePath == "" || env.RoleARN == "" {
			return nil, errors.New("both AWS_WEB_IDENTITY_TOKEN_FILE and AWS_ROLE_ARN must be set")
		}
		tokenFile := stscreds.IdentityTokenFile(env.WebIdentityTokenFilePath)
		nameSession := func(o *stscreds.WebIdentityRoleOptions) { o.RoleSessionName = env.RoleSessionName }
		return stscreds.NewWebIdentityRoleProvider(sts.NewFromConfig(cfg), env.RoleARN, tokenFile, nameSession), nil
	case Container:
		return containerProvider(env, cfg)
	default:
		// This is Instance. The metadata service is local to the machine, so it is never reached through a proxy.
		cfg.HTTPClient = awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) { t.Proxy = nil })
		return ec2rolecreds.New(func(o *ec2rolecreds.Options) { o.Client = imds.NewFromConfig(cfg) }), nil
	}
}

// ecsAgent is the address of ECS's credential agent, against which a relative URI is resolved.
const ecsAgent = "169.254.170.2"

// containerAgents are the addresses of ECS's and EKS's credential agents.
var containerAgents = []string{ecsAgent, "169.254.170.23", "fd00:ec2::23"}

// allowsPlainHTTP reports whether host is this machine or a container agent. Credentials from any other need https.
func allowsPlainHTTP(host string) bool {
	if host == "localhost" || slices.Contains(containerAgents, host) {
		return true
	}
	address, err := netip.ParseAddr(host)
	return err == nil && address.IsLoopback()
}

// containerProvider returns the provider of the Container source.
func containerProvider(env config.EnvConfig, cfg aws.Config) (aws.CredentialsProvider, error) {
	endpoint := env.ContainerCredentialsEndpoint
	if env.ContainerCredentialsRelativePath != "" {
		endpoint = "http://" + ecsAgent + env.ContainerCredentialsRelativePath
	}
	u, err := url.Parse(endpoint)
	if err != nil || u.Host == "" {
		return nil, errors.New("AWS_CONTAINER_CREDENTIALS_FULL_URI or AWS_CONTAINER_CREDENTIALS_RELATIVE_URI must be set to a URL")
	}
	if u.Scheme != "https" && !allowsPlainHTTP(u.Hostname()) {
		return nil, fmt.Errorf("%s is not this machine or a container agent, so it must be reached by https", u.Hostname())
	}

	return endpointcreds.New(endpoint, func(o *endpointcreds.Options) {
		o.HTTPClient = cfg.HTTPClient
		o.AuthorizationToken = env.ContainerAuthorizationToken
		if path := os.Getenv("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"); path != "" {
			o.AuthorizationTokenProvider = endpointcreds.TokenProviderFunc(func() (string, error) {
				token, err := os.ReadFile(path)
				return strings.TrimSpace(string(token)), err
			})
		}
	}), nil
}
