package registry

import (
	"errors"
	"math"
	"slices"
	"strings"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/schema"
)

// register adds a version to the subject, unless that has the schema already. Serializers register their schemas whenever they
// start, so one that is there is answered in every mode, and with no write.
func (c *call) register() (any, error) {
	s, err := c.subject()
	if err != nil {
		return nil, err
	}
	p, err := c.readProposal(s)
	if err != nil {
		return nil, err
	}
	if err := c.checkFormat(p.definition.Kind); err != nil {
		return nil, err
	}
	v, found, err := c.findMatch(p, p.candidatesIn(s))
	if err != nil {
		return nil, err
	}

	if !found {
		v, err = c.addVersion(s, p)
		if err != nil {
			return nil, err
		}
	}
	return c.describeVersion(v)
}

// candidatesIn returns the versions that would satisfy a registration if they had its schema.
func (p *proposal) candidatesIn(s catalog.Subject) []catalog.SubjectVersion {
	versions := s.Live()
	if p.version == schema.Latest && len(versions) > 0 {
		versions = versions[len(versions)-1:]
	}
	return slices.DeleteFunc(versions, func(v catalog.SubjectVersion) bool {
		return (p.id > 0 && v.ID != p.id) || (p.version > 0 && v.Version != p.version)
	})
}

func (c *call) addVersion(s catalog.Subject, p *proposal) (added catalog.SubjectVersion, err error) {
	if err := c.checkWritable(s); err != nil {
		return added, err
	}
	number := p.version
	if number <= 0 {
		number = nextVersion(s)
	}
	if number > math.MaxInt32 {
		return added, refuse(codeNotPermitted, "Subject %s has reached the highest version.", s.Name)
	}

	m := p.completed
	if p.id > 0 {
		err = c.checkImport(s, p, number)
	} else {
		err = c.checkSuccessor(s, p, number)
		if p.version != 0 || m.hasVersion() {
			m = m.withVersion(number)
		}
	}
	if err != nil {
		return added, err
	}

	stored := catalog.Schema{ID: p.id, Digest: p.digest(m), Definition: p.definition, Metadata: encodeStored(m)}
	added, err = c.Catalog.AddVersion(c.ctx, s, catalog.NewVersion{Version: number, Schema: stored, Referred: p.referred})
	if errors.Is(err, catalog.ErrSchemaIDTaken) {
		return added, refuse(codeNotPermitted, "Overwrite new schema with id %d is not permitted: another schema has that id.", p.id)
	}
	return added, err
}

// nextVersion is past the soft-deleted versions too.
func nextVersion(s catalog.Subject) int {
	last, _ := findVersion(s.Versions, schema.Latest)
	return last.Version + 1
}

// checkSuccessor fails unless the proposal may follow the subject's versions.
func (c *call) checkSuccessor(s catalog.Subject, p *proposal, number int) error {
	if c.modeOf(s) != readWrite {
		return refuse(codeNotPermitted, "Subject %s is not in read-write mode. In import mode, a schema needs an id.", s.Name)
	}
	if number != nextVersion(s) {
		return invalidSchema("Version is not one more than previous version")
	}
	reasons, err := c.incompatibilities(p, s.Live())
	if err != nil || len(reasons) == 0 {
		return err
	}
	return refuse(codeIncompatible, "Schema being registered is incompatible with an earlier schema for subject %q, details: [%s]",
		s.Name, strings.Join(reasons, ", "))
}

// checkImport does not check compatibility, which was the business of the registry that the schema comes from.
func (c *call) checkImport(s catalog.Subject, p *proposal, number int) error {
	if c.modeOf(s) != importing {
		return refuse(codeNotPermitted, "Subject %s is not in import mode", s.Name)
	}
	// Ids belong to the whole registry, and one that was deleted may still be in the records of any topic.
	if err := c.authorize(auth.AlterConfigs, catalog.GlobalSubject); err != nil {
		return err
	}
	if taken, found := findVersion(s.Versions, number); found && taken.ID != p.id {
		return refuse(codeNotPermitted, "Version %d of subject %s already exists, with the id %d.", number, s.Name, taken.ID)
	}
	return nil
}
