package tier

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strings"
)

// awsProperties maps the system properties that the AWS SDK for Java reads to
// the environment variables that the SDK for Go reads. The property wins, as in Java.
var awsProperties = map[string]string{
	"aws.profile":                         "AWS_PROFILE",
	"aws.configFile":                      "AWS_CONFIG_FILE",
	"aws.sharedCredentialsFile":           "AWS_SHARED_CREDENTIALS_FILE",
	"aws.webIdentityTokenFile":            "AWS_WEB_IDENTITY_TOKEN_FILE",
	"aws.roleArn":                         "AWS_ROLE_ARN",
	"aws.roleSessionName":                 "AWS_ROLE_SESSION_NAME",
	"aws.disableEc2Metadata":              "AWS_EC2_METADATA_DISABLED",
	"aws.disableEc2MetadataV1":            "AWS_EC2_METADATA_V1_DISABLED",
	"aws.ec2MetadataServiceEndpoint":      "AWS_EC2_METADATA_SERVICE_ENDPOINT",
	"aws.ec2MetadataServiceEndpointMode":  "AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE",
	"aws.containerCredentialsPath":        "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
	"aws.containerCredentialsFullUri":     "AWS_CONTAINER_CREDENTIALS_FULL_URI",
	"aws.containerAuthorizationToken":     "AWS_CONTAINER_AUTHORIZATION_TOKEN",
	"aws.containerAuthorizationTokenFile": "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
	"aws.endpointUrl":                     "AWS_ENDPOINT_URL",
	"aws.endpointUrlS3":                   "AWS_ENDPOINT_URL_S3",
	"aws.endpointUrlSts":                  "AWS_ENDPOINT_URL_STS",
	"aws.useFipsEndpoint":                 "AWS_USE_FIPS_ENDPOINT",
	"aws.useDualstackEndpoint":            "AWS_USE_DUALSTACK_ENDPOINT",
}

// environmentOf returns the variables that stand for a JVM's system properties.
func environmentOf(properties map[string]string) map[string]string {
	env := map[string]string{}
	for property, variable := range awsProperties {
		if value := strings.TrimSpace(properties[property]); value != "" {
			env[variable] = value
		}
	}
	if home := properties["user.home"]; os.Getenv("HOME") == "" && strings.HasPrefix(home, "/") {
		env["HOME"] = home
	}

	// Java's AWS SDK sends https requests through http.proxyHost too.
	plain := proxyURL(properties, "http", "80")
	secure := proxyURL(properties, "https", "443")
	if plain != "" {
		env["HTTP_PROXY"] = plain
	}
	if proxy := cmp.Or(secure, plain); proxy != "" {
		env["HTTPS_PROXY"] = proxy
	}
	if hosts := properties["http.nonProxyHosts"]; hosts != "" {
		env["NO_PROXY"] = noProxy(hosts)
	}
	return env
}

// proxyURL returns the proxy that the JVM uses for a scheme, or "" if it has none.
func proxyURL(properties map[string]string, scheme, defaultPort string) string {
	host := properties[scheme+".proxyHost"]
	if host == "" {
		return ""
	}

	port := cmp.Or(properties[scheme+".proxyPort"], defaultPort)
	proxy := url.URL{Scheme: "http", Host: net.JoinHostPort(host, port)}
	if user := properties[scheme+".proxyUser"]; user != "" {
		proxy.User = url.UserPassword(user, properties[scheme+".proxyPassword"])
	}
	return proxy.String()
}

// noProxy translates http.nonProxyHosts to NO_PROXY. A pattern such as "10.1.*" becomes the network "10.1.0.0/16".
func noProxy(hosts string) string {
	patterns := strings.Split(hosts, "|")
	for i, pattern := range patterns {
		network, hasWildcard := strings.CutSuffix(strings.TrimSpace(pattern), ".*")
		octets := strings.Count(network, ".") + 1
		if hasWildcard && octets < net.IPv4len {
			patterns[i] = fmt.Sprintf("%s%s/%d", network, strings.Repeat(".0", net.IPv4len-octets), 8*octets)
		}
	}
	return strings.Join(patterns, ",")
}

// inheritProperties sets this process's environment so that it has the credentials and proxies of a plugin inside the JVM.
func inheritProperties(properties map[string]string) error {
	var errs []error
	for variable, value := range environmentOf(properties) {
		errs = append(errs, os.Setenv(variable, value))
	}
	return errors.Join(errs...)
}

// trustPool returns the JVM's trust anchors, or nil for the system's if it has none.
func trustPool(anchors [][]byte) *x509.CertPool {
	if len(anchors) == 0 {
		return nil
	}
	pool := x509.NewCertPool()
	for _, der := range anchors {
		// Java accepts some old certificates that Go cannot parse. Those are left out.
		if certificate, err := x509.ParseCertificate(der); err == nil {
			pool.AddCert(certificate)
		}
	}
	return pool
}
