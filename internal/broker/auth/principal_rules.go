package auth

import (
	"crypto/x509"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// PrincipalRules turn a certificate's subject into a user's name, as Kafka's ssl.principal.mapping.rules do.
// The first rule that matches the whole subject applies. With no rules, the subject is the name.
type PrincipalRules []principalRule

// A principalRule is RULE:pattern/replacement/, or DEFAULT if it has no pattern.
type principalRule struct {
	pattern *regexp.Regexp
	// whole is the pattern, anchored at both ends.
	whole *regexp.Regexp
	// template is the replacement in the syntax of package regexp.
	template string
	// letterCase is "L" for lower case, "U" for upper case, or "".
	letterCase string
}

var (
	// firstRulePattern matches a rule and the comma after it. A slash in a pattern or a replacement has a backslash before it.
	firstRulePattern = regexp.MustCompile(
		`^(?:DEFAULT|(?P<rule>RULE):(?P<pattern>(?:[^/\\]|\\.)*)/(?P<replacement>(?:[^/\\]|\\.)*)/(?P<case>[LU]?))\s*(?:,|$)`)
	// replacementPartPattern matches what has a meaning in a replacement of Java's.
	replacementPartPattern = regexp.MustCompile(`\\.|\$\d+|\$\{\w+\}|\$`)
)

// ParsePrincipalRules reads rules that have commas between them.
func ParsePrincipalRules(text string) (PrincipalRules, error) {
	var rules PrincipalRules
	for {
		text = strings.TrimLeft(text, ", \t\r\n")
		if text == "" {
			return rules, nil
		}
		fields, ok := parseFields(firstRulePattern, []byte(text))
		if !ok {
			return nil, fmt.Errorf("rule %d is neither DEFAULT nor RULE:pattern/replacement/ with an optional L or U: %q",
				len(rules)+1, text)
		}
		rule, err := newPrincipalRule(fields)
		if err != nil {
			return nil, fmt.Errorf("rule %d: %w", len(rules)+1, err)
		}
		rules = append(rules, rule)
		text = text[len(firstRulePattern.FindString(text)):]
	}
}

func newPrincipalRule(fields map[string]string) (rule principalRule, err error) {
	if fields["rule"] == "" {
		return principalRule{}, nil
	}

	rule.letterCase = fields["case"]
	rule.pattern, err = regexp.Compile(fields["pattern"])
	if err != nil {
		return rule, fmt.Errorf("%w (patterns are RE2's, which has no look-around and no back-references)", err)
	}
	rule.whole, err = regexp.Compile(`^(?:` + fields["pattern"] + `)$`)
	if err != nil {
		return rule, err
	}
	rule.template, err = translateReplacement(fields["replacement"], rule.pattern)
	return rule, err
}

// translateReplacement turns a replacement in Java's syntax into a template of package regexp.
func translateReplacement(replacement string, pattern *regexp.Regexp) (template string, err error) {
	template = replacementPartPattern.ReplaceAllStringFunc(replacement, func(part string) string {
		switch {
		case part == `\$`:
			return "$$"
		case part[0] == '\\':
			return part[1:]
		case part == "$":
			err = errors.New(`a $ in the replacement needs a group's number after it, or a \ before it`)
			return ""
		case part[1] != '{':
			return translateGroupNumber(part[1:], pattern.NumSubexp())
		}

		if name := strings.Trim(part, "${}"); pattern.SubexpIndex(name) < 0 {
			err = fmt.Errorf("the pattern has no group named %s", name)
		}
		return part
	})
	return template, err
}

// translateGroupNumber takes as many of the digits after a $ as make the number of a group, as Java does.
// If even the first is too large, they are plain text, as they are in Kafka.
func translateGroupNumber(digits string, groups int) string {
	for length := len(digits); length > 0; length-- {
		if number, err := strconv.Atoi(digits[:length]); err == nil && number <= groups {
			return "${" + strconv.Itoa(number) + "}" + digits[length:]
		}
	}
	return "$$" + digits
}

// Identify returns the client as the holder of a certificate. It fails if no rule gives the certificate's subject a name.
func (r PrincipalRules) Identify(client Client, certificate *x509.Certificate) (Client, error) {
	holder := client.WithCertificate(certificate)
	if len(r) == 0 {
		return holder, nil
	}

	subject := strings.TrimPrefix(holder.Principal, "User:")
	for _, rule := range r {
		if rule.pattern == nil {
			return holder, nil
		}
		if !rule.whole.MatchString(subject) {
			continue
		}
		name := rule.apply(subject)
		if name == "" {
			return client, fmt.Errorf("--tls-principal-rules gives the subject %.300q an empty name", subject)
		}
		return client.WithUser(name), nil
	}
	return client, fmt.Errorf("none of --tls-principal-rules matches the subject %.300q", subject)
}

func (r principalRule) apply(subject string) string {
	name := r.pattern.ReplaceAllString(subject, r.template)
	switch r.letterCase {
	case "L":
		return strings.ToLower(name)
	case "U":
		return strings.ToUpper(name)
	default:
		return name
	}
}
