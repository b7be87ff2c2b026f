package registry

import (
	"errors"
	"slices"
	"strings"

	"github.com/yarder-project/yarder/internal/broker/catalog"
)

type modeBody struct {
	Mode string `json:"mode"`
}

func (c *call) getMode() (any, error) {
	s, err := c.subject()
	if err != nil {
		return nil, err
	}
	if c.name == catalog.GlobalSubject || c.flag("defaultToGlobal") {
		return modeBody{Mode: c.modeOf(s)}, nil
	}
	if s.Own.Mode == "" {
		return nil, refuse(codeNoSubjectMode, "Subject '%s' does not have subject-level mode configured", c.name)
	}
	return modeBody{Mode: s.Own.Mode}, nil
}

func (c *call) putMode() (any, error) {
	var request modeBody
	if err := c.decodeBody(&request); err != nil {
		return nil, err
	}
	mode := strings.ToUpper(request.Mode)
	if !slices.Contains([]string{readWrite, readOnly, readOnlyOverride, importing}, mode) {
		return nil, refuse(codeInvalidMode, "Invalid mode. Valid values are READWRITE, READONLY, READONLY_OVERRIDE and IMPORT.")
	}
	s, err := c.subject()
	if err != nil {
		return nil, err
	}
	return modeBody{Mode: mode}, c.setMode(s, mode)
}

// deleteMode answers with what it has deleted.
func (c *call) deleteMode() (any, error) {
	if c.name == catalog.GlobalSubject && c.flag("recursive") {
		return nil, c.refuseParameters("recursive")
	}
	s, err := c.subject()
	if err != nil {
		return nil, err
	}
	if c.name == catalog.GlobalSubject {
		return modeBody{Mode: c.modeOf(s)}, c.setMode(s, "")
	}
	if s.Own.Mode == "" {
		return nil, subjectNotFound(c.name)
	}
	return modeBody{Mode: s.Own.Mode}, c.setMode(s, "")
}

func (c *call) setMode(s catalog.Subject, mode string) error {
	if c.ReadOnly {
		return errServesThePast
	}
	onlyIfEmpty := mode == importing && c.modeOf(s) != importing && !c.flag("force")
	err := c.Catalog.SetSubjectSettings(c.ctx, s, catalog.SubjectSettings{Mode: mode, Config: s.Own.Config}, onlyIfEmpty)
	if errors.Is(err, catalog.ErrHasSubjects) {
		return refuse(codeNotPermitted, "Cannot import since found existing subjects. Add force=true to import beside them.")
	}
	return err
}
