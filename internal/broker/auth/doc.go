// Package auth decides who a client is and what it may do, by Kafka's rules.
//
// Authentication is in tls.go and principal_rules.go (certificates), sasl.go, scram.go and oauthbearer.go (the SASL
// exchanges), credential.go (what is stored of a password), token.go and issuer*.go (OAuth's tokens, and the keys that
// sign them) and client.go (how principals and addresses are spelt). Authorization is in acl.go (ACLs, and filters
// for them) and rules.go (the decision).
//
// Whatever no ACL allows is denied, a denial wins over any allowance, and no error holds a secret. The package stores
// nothing: the catalog keeps ACLs and credentials, and package protocol asks the questions.
package auth
