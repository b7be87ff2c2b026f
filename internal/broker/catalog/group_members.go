package catalog

// The rows of group_members are guarded by the lock on their group's row.

func (t *tx) loadMemberRowsLater(group string) map[string][]byte {
	rows := map[string][]byte{}
	var id string
	var data []byte
	const query = "SELECT member_id, data FROM group_members WHERE group_id = ?"
	t.scanLater(query, []any{[]byte(group)}, []any{&id, &data}, func() { rows[id] = data })
	return rows
}

var upsertMemberRow = onConflictUpdate("group_id, member_id", "data")

func (t *tx) saveMemberRows(group Group) {
	if !group.Type.HasMemberRows() || group.Members == nil {
		t.exec("DELETE FROM group_members WHERE group_id = ?", []byte(group.ID))
		return
	}

	const columns = 3
	var rows []any
	for id, data := range group.MemberRows {
		if data == nil {
			t.exec("DELETE FROM group_members WHERE group_id = ? AND member_id = ?", []byte(group.ID), []byte(id))
			continue
		}
		rows = append(rows, []byte(group.ID), []byte(id), data)
	}
	t.insert("group_members", columns, rows, upsertMemberRow)
}

// forgetAllMembers has the members of every group join again.
func (t *tx) forgetAllMembers() {
	t.exec("UPDATE consumer_groups SET members = NULL")
	t.exec("DELETE FROM group_members")
}
