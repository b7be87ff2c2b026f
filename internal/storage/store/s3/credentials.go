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
	// For Static.
	AccessKey, SecretKey, SessionToken string
	// For File: a Java properties file, read again whenever it changes.
	Path string
	// Warn is told when Path turns bad and the keys last read from it stay in use.
	Warn func(error)
}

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
			return aws.Config{}, &identityError{Profile, err}
		}
	}
	client := awshttp.NewBuildableClient().WithTimeout(identityTimeout).WithTransportOptions(func(t *http.Transport) {
		t.TLSClientConfig = &tls.Config{RootCAs: network.RootCAs}
		t.Proxy = network.ProxyFor
		t.DisableKeepAlives = true
	})
	options := []func(*config.LoadOptions) error{
		config.WithRegion(region), config.WithHTTPClient(client), config.WithLogger(logging.Nop{}),
	}
	anonymous := append(slices.Clone(options), config.WithCredentialsProvider(aws.AnonymousCredentials{}))
	cfg, err := config.LoadDefaultConfig(ctx, anonymous...)
	if err != nil {
		return aws.Config{}, &identityError{c.Source, err}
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
	if _, err := chosen.keys(); err != nil {
		return aws.Config{}, &identityError{c.Source, err}
	}
	withIdentity := cfg.Copy()
	withIdentity.Credentials = chosen
	return withIdentity, nil
}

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
		return stscreds.NewWebIdentityRoleProvider(sts.NewFromConfig(cfg), env.RoleARN,
			stscreds.IdentityTokenFile(env.WebIdentityTokenFilePath),
			func(o *stscreds.WebIdentityRoleOptions) { o.RoleSessionName = env.RoleSessionName }), nil
	case Container:
		return containerProvider(env, cfg)
	default:
		// Its own HTTP client has short timeouts and never uses a proxy.
		cfg.HTTPClient = awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) { t.Proxy = nil })
		return ec2rolecreds.New(func(o *ec2rolecreds.Options) { o.Client = imds.NewFromConfig(cfg) }), nil
	}
}

// containerAgents are the addresses of ECS's and EKS's credential agents.
var containerAgents = []string{"169.254.170.2", "169.254.170.23", "fd00:ec2::23"}

func containerProvider(env config.EnvConfig, cfg aws.Config) (aws.CredentialsProvider, error) {
	endpoint := env.ContainerCredentialsEndpoint
	if env.ContainerCredentialsRelativePath != "" {
		endpoint = "http://" + containerAgents[0] + env.ContainerCredentialsRelativePath
	}
	u, err := url.Parse(endpoint)
	if err != nil || u.Host == "" {
		return nil, errors.New("AWS_CONTAINER_CREDENTIALS_FULL_URI or AWS_CONTAINER_CREDENTIALS_RELATIVE_URI must be set to a URL")
	}
	address, _ := netip.ParseAddr(u.Hostname())
	if u.Scheme != "https" && !address.IsLoopback() && u.Hostname() != "localhost" && !slices.Contains(containerAgents, u.Hostname()) {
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
