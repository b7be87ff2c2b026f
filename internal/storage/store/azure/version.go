package azure

import (
	"errors"
	"net/http"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
)

// DefaultAPIVersion has all that Yarder uses. The SDK would send its own newest version,
// which emulators, Azure Stack and regions that have not been updated yet refuse.
const DefaultAPIVersion = "2021-12-02"

// CheckAPIVersion reports why text cannot be a version of Azure's storage API.
func CheckAPIVersion(text string) error {
	if _, err := time.Parse(time.DateOnly, text); err != nil {
		return errors.New("must be a date such as " + DefaultAPIVersion)
	}
	return nil
}

// apiVersion is a policy that sets a request's x-ms-version. It must run before the request is signed.
type apiVersion string

// Do implements policy.Policy.
func (v apiVersion) Do(request *policy.Request) (*http.Response, error) {
	request.Raw().Header["x-ms-version"] = []string{string(v)} // The SDK keeps it under this spelling.
	return request.Next()
}
