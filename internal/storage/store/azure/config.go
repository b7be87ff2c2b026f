package azure

import (
	"cmp"
	"errors"
	"net/url"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/service"

	"github.com/yarder-project/yarder/internal/storage/store/web"
)

// Config says where a container is and how to reach it. The first of ConnectionString,
// Key and SAS that is set is used; with none, Azure's default chain of identities.
type Config struct {
	Container        string
	Account          string
	Endpoint         string // of the account; empty for Azure's own
	ConnectionString string
	Key, SAS         string
	APIVersion       string // empty for DefaultAPIVersion
	web.Network
}

// client returns a client of the account. Its errors never repeat a secret.
func (c Config) client(transport *web.Transport) (*service.Client, error) {
	options := &service.ClientOptions{ClientOptions: azcore.ClientOptions{
		Transport: transport,
		// Retries belong to the retry package, and -1 turns those of the SDK off.
		Retry:           policy.RetryOptions{MaxRetries: -1},
		PerCallPolicies: []policy.Policy{apiVersion(cmp.Or(c.APIVersion, DefaultAPIVersion))},
	}}
	address := strings.TrimSuffix(cmp.Or(c.Endpoint, "https://"+c.Account+".blob.core.windows.net"), "/") + "/"

	switch {
	case c.ConnectionString != "":
		client, err := service.NewClientFromConnectionString(c.ConnectionString, options)
		if err != nil {
			return nil, errors.New("the connection string needs AccountName and a base64 AccountKey, " +
				"or a SharedAccessSignature, as name=value;name=value")
		}
		return client, nil
	case c.Account == "" && (c.Endpoint == "" || c.Key != ""):
		return nil, errors.New("the account's name is missing")
	case c.Key != "":
		key, err := service.NewSharedKeyCredential(c.Account, c.Key)
		if err != nil {
			return nil, errors.New("the account's key is not base64")
		}
		return service.NewClientWithSharedKeyCredential(address, key, options)
	case c.SAS != "":
		query, err := url.ParseQuery(strings.TrimPrefix(c.SAS, "?"))
		if err != nil || !query.Has("sig") {
			return nil, errors.New("the SAS token is not of the form sv=…&sig=…")
		}
		return service.NewClientWithNoCredential(address+"?"+query.Encode(), options)
	case !strings.HasPrefix(address, "https://"):
		return nil, errors.New("without a key or a SAS token, the endpoint must be https")
	}

	chain, err := azidentity.NewDefaultAzureCredential(&azidentity.DefaultAzureCredentialOptions{
		ClientOptions: azcore.ClientOptions{Transport: transport},
	})
	if err != nil {
		return nil, err
	}
	return service.NewClient(address, &identity{chain: chain}, options)
}
