package warehouse

import (
	"cmp"
	"net/url"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/yarder-project/yarder/internal/storage/store/azure"
	"github.com/yarder-project/yarder/internal/storage/store/location"
)

// A Place is the broker's prefix as Iceberg's engines know it.
type Place struct {
	// Root is the prefix as an absolute location, with no slash at its end.
	Root string
	// ClientConfig has the properties with which an engine finds the store. None of them is a secret.
	ClientConfig map[string]string
}

// PlaceOf translates the value of --store.
func PlaceOf(l location.Location) (Place, error) {
	place := Place{ClientConfig: map[string]string{}}
	switch {
	case l.S3 != nil:
		place.Root = "s3://" + l.S3.Bucket
		// PyIceberg and DuckDB read the first name, and Java the second.
		place.ClientConfig["s3.region"] = l.S3.Region
		place.ClientConfig["client.region"] = l.S3.Region
		if l.S3.Endpoint != "" {
			place.ClientConfig["s3.endpoint"] = l.S3.Endpoint
			place.ClientConfig["s3.path-style-access"] = strconv.FormatBool(l.S3.PathStyle)
			place.ClientConfig["s3.force-virtual-addressing"] = strconv.FormatBool(!l.S3.PathStyle)
		}
	case l.GCS != nil:
		place.Root = "gs://" + l.GCS.Bucket
		if l.GCS.Endpoint != "" {
			place.ClientConfig["gcs.service.host"] = l.GCS.Endpoint
		}
	case l.Azure != nil:
		place.Root = "abfss://" + l.Azure.Container + "@" + dataLakeHost(l.Azure)
	default:
		dir, err := filepath.Abs(l.Dir)
		if err != nil {
			return Place{}, err
		}
		place.Root = "file://" + dir
	}
	place.Root = strings.TrimSuffix(place.Root+"/"+l.Prefix, "/")
	return place, nil
}

// dataLakeHost returns the host by which abfss:// names an account, such as ACCOUNT.dfs.core.windows.net.
func dataLakeHost(config *azure.Config) string {
	account := config.Account
	endpoint := config.Endpoint
	suffix := "core.windows.net"
	for setting := range strings.SplitSeq(config.ConnectionString, ";") {
		switch name, value, _ := strings.Cut(setting, "="); name {
		case "AccountName":
			account = value
		case "BlobEndpoint":
			endpoint = value
		case "EndpointSuffix":
			suffix = value
		}
	}

	address, err := url.Parse(endpoint)
	if err != nil {
		return account + ".dfs." + suffix
	}
	if before, after, isAzure := strings.Cut(address.Hostname(), ".blob."); isAzure {
		return strings.TrimSuffix(before, ".privatelink") + ".dfs." + after
	}
	// An emulator has the account in its path.
	return cmp.Or(account, strings.Trim(address.Path, "/")) + ".dfs." + suffix
}
