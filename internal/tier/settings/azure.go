package settings

import (
	"math"

	"github.com/yarder-project/yarder/internal/storage/store/azure"
	"github.com/yarder-project/yarder/internal/storage/upload"
)

const (
	azureContainer  = "storage.azure.container.name"
	azureEndpoint   = "storage.azure.endpoint.url"
	azureBlock      = "storage.azure.upload.block.size"
	azureAccount    = "storage.azure.account.name"
	azureKey        = "storage.azure.account.key"
	azureSAS        = "storage.azure.sas.token"
	azureConnection = "storage.azure.connection.string"
	azureVersion    = "yarder.azure.api.version"
)

var azureKeys = []string{azureContainer, azureEndpoint, azureBlock, azureAccount, azureKey, azureSAS, azureConnection, azureVersion}

const minAzureBlockSize = 100 << 10

func (p *parser) azure() {
	p.Azure = &azure.Config{
		Container:        p.required(azureContainer),
		Account:          p.text(azureAccount),
		Endpoint:         p.endpoint(azureEndpoint),
		ConnectionString: p.secret(azureConnection),
		Key:              p.secret(azureKey),
		SAS:              p.secret(azureSAS),
		APIVersion:       p.text(azureVersion),
	}
	if err := azure.CheckAPIVersion(p.Azure.APIVersion); err != nil && p.has(azureVersion) {
		p.refuse(azureVersion, "%v", err)
	}

	// A connection string says everything. Without one, the account's name is needed to sign with a key or to find the endpoint.
	p.exclude(azureConnection, azureAccount, azureKey, azureSAS, azureEndpoint)
	needsAccount := p.has(azureKey) || !p.has(azureEndpoint)
	if !p.has(azureConnection) && needsAccount {
		p.required(azureAccount)
	}
	p.CredentialsKey = azureAccount
	for _, key := range []string{azureSAS, azureKey, azureConnection} {
		if p.has(key) {
			p.CredentialsKey = key
		}
	}

	p.Upload.PartSize = p.number(azureBlock, upload.DefaultPartSize, minAzureBlockSize, math.MaxInt32)
}
