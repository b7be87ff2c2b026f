package cli

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/yarder-project/yarder/internal/tools/admin"
)

func aclCommand() *cobra.Command {
	return parentCommand("acl", "List, create and delete ACLs", aclListCommand(), aclCreateCommand(), aclDeleteCommand())
}

func aclFlags(flags *pflag.FlagSet) *admin.ACLSpec {
	spec := &admin.ACLSpec{}
	flags.SortFlags = false
	flags.StringArrayVar(&spec.Principals, "principal", nil, "a `principal`, such as User:alice or User:*; may be repeated")
	flags.StringArrayVar(&spec.Operations, "operation", nil, "`names` with commas between them: "+strings.Join(admin.Operations, ", "))
	flags.StringArrayVar(&spec.Topics, "topic", nil, "a topic's `name`, or *; may be repeated")
	flags.StringArrayVar(&spec.Groups, "group", nil, "a group's `name`, or *; may be repeated")
	flags.StringArrayVar(&spec.TransactionalIDs, "transactional-id", nil, "a transactional `id`, or *; may be repeated")
	flags.BoolVar(&spec.Cluster, "cluster", false, "the cluster itself")
	flags.StringArrayVar(&spec.Hosts, "host", nil, "a client's IP `address`, or *; may be repeated")
	return spec
}

func aclFilterFlags(flags *pflag.FlagSet) *admin.ACLSpec {
	filter := aclFlags(flags)
	choiceVar(flags, &filter.Pattern, "pattern",
		"only ACLs with this kind of name; match finds all that apply to the name", "any", "literal", "prefixed", "match")
	choiceVar(flags, &filter.Permission, "permission", "only ACLs that allow, or that deny", "any", "allow", "deny")
	return filter
}

func (s *session) showACLs(acls []admin.ACL, err error) error {
	return showTable(s, acls, err, "PRINCIPAL,PERMISSION,OPERATION,RESOURCE,NAME,PATTERN,HOST", func(a admin.ACL) []any {
		return []any{a.Principal, a.Permission, a.Operation, a.ResourceType, a.Name, a.Pattern, a.Host, failedMark(a.Error)}
	})
}

func aclListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List all ACLs, or those that the flags match",
		Example: `  yarder acl list --principal User:alice
  yarder acl list --topic orders --pattern match`,
		Args: cobra.NoArgs,
	}
	filter := aclFilterFlags(cmd.Flags())
	run := func(ctx context.Context, s *session) error { return s.showACLs(s.cluster.ListACLs(ctx, filter)) }
	return clientCommand{check: filter.CheckFilter, run: run}.bind(cmd)
}

func aclCreateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "create",
		Short: "Create an ACL for each principal, operation, resource and host",
		Long: `Create an ACL for each principal, operation, resource and host, and print them.

Without --host they apply to every host. Read and write each imply describe.`,
		Example: `  yarder acl create --principal User:alice --producer --topic orders
  yarder acl create --principal User:bob --consumer --topic team- --group team- --pattern prefixed
  yarder acl create --principal 'User:*' --permission deny --operation delete,alter --topic audit-log`,
		Args: cobra.NoArgs,
	}
	flags := cmd.Flags()
	spec := aclFlags(flags)
	flags.BoolVar(&spec.Producer, "producer", false, "write to the topics and with the transactional ids")
	flags.BoolVar(&spec.Consumer, "consumer", false, "read the topics and in the groups")
	choiceVar(flags, &spec.Pattern, "pattern", "whether each name is whole, or the beginning of names", "literal", "prefixed")
	choiceVar(flags, &spec.Permission, "permission", "what the ACLs do", "allow", "deny")
	run := func(ctx context.Context, s *session) error { return s.showACLs(s.cluster.CreateACLs(ctx, spec)) }
	return clientCommand{check: spec.CheckNew, run: run}.bind(cmd)
}

func aclDeleteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "delete",
		Short: "Delete the ACLs that list shows for the same flags",
		Long: `Delete the ACLs that list shows for the same flags, and print them.

It fails if there are none.`,
		Example: `  yarder acl delete --principal User:alice --dry-run
  yarder acl delete --principal User:alice --topic orders --operation write`,
		Args: cobra.NoArgs,
	}
	filter := aclFilterFlags(cmd.Flags())
	all := cmd.Flags().Bool("all", false, "allow a filter that names no principal, operation, resource or host")
	dryRun := cmd.Flags().Bool("dry-run", false, "only show which would be deleted")

	check := func() error {
		if filter.MatchesAll() && !*all {
			return errors.New("name a principal, an operation, a resource or a host, or else give --all")
		}
		return filter.CheckFilter()
	}
	run := func(ctx context.Context, s *session) error {
		if *dryRun {
			return s.noteDryRun(true, s.showACLs(s.cluster.ListACLs(ctx, filter)))
		}
		return s.showACLs(s.cluster.DeleteACLs(ctx, filter))
	}
	return clientCommand{check: check, run: run}.bind(cmd)
}
