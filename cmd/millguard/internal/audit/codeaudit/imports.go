package codeaudit

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/tools/go/packages"

	"github.com/millguard/millguard/cmd/millguard/internal/audit"
)

const watermillModule = "github.com/ThreeDotsLabs/watermill"

// newestWatermill is the last minor version of Watermill 1 whose calls are known.
const newestWatermill = 5

// otherClients take messages by calls that are not in the table, and have names that do not say so or that are part of
// a library which is known.
var otherClients = regexp.MustCompile(`^(` +
	`github\.com/ThreeDotsLabs/watermill/components/(fanin|forwarder|requeuer)|github\.com/nats-io/nats\.go/micro|` +
	`cloud\.google\.com/go/pubsub(/v\d+)?/apiv1$|github\.com/aws/aws-sdk-go(-v2)?/service/(kinesis|dynamodbstreams)$|` +
	`github\.com/(RichardKnop/machinery|gocraft/work|contribsys/faktory_worker_go|jrallison/go-workers|vgarvardt/gue|lovoo/goka)|` +
	`github\.com/(redis/rueidis|valkey-io/valkey-go|gomodule/redigo/redis|dapr/go-sdk/service/\w+|cloudevents/sdk-go/v2(/client)?)$|` +
	`go\.temporal\.io/sdk/worker|go\.uber\.org/cadence/worker)`)

var (
	soundsLikeAQueue = regexp.MustCompile(`(?i)watermill|kafka|sarama|amqp|rabbit|pulsar|mqtt|stomp|beanstalk|servicebus|eventhub|pubsub|` +
		`jetstream|celery|taskq|azqueue|(\b|go)(nats|nsq|sqs|stan|broker|queue)\b|mq\d?\b`)
	// notAQueue are collections in memory, and the like.
	notAQueue    = regexp.MustCompile(`^github\.com/(eapache/queue|emirpasic/gods|Workiva/go-datastructures|testcontainers)\b`)
	majorVersion = regexp.MustCompile(`[/.]v\d+\b`)
)

func under(path, root string) bool { return path == root || strings.HasPrefix(path, root+"/") }

// reportImports names each imported package that may take messages in a way that the audit cannot see.
func (l *loaded) reportImports(src *audit.Source) {
	read, reasons := map[string]bool{}, map[string]string{}
	for _, pkg := range l.pkgs {
		read[pkg.PkgPath] = true
	}
	builtOn := map[*packages.Package]string{}
	packages.Visit(l.graph, nil, func(pkg *packages.Package) {
		// Redis is mostly a cache, so what is built on its client is not suspected.
		if lib := clientAt(pkg.PkgPath); lib != nil && lib.kind != "redis" || pkg.PkgPath == messagePkg {
			builtOn[pkg] = pkg.PkgPath
		}
		for _, path := range slices.Sorted(maps.Keys(pkg.Imports)) {
			imported := pkg.Imports[path]
			builtOn[pkg] = cmp.Or(builtOn[pkg], builtOn[imported])
			if read[pkg.PkgPath] && !read[imported.PkgPath] && imported.Module != nil {
				if subject, reason := unknownImport(imported, builtOn[imported]); reason != "" {
					reasons[subject] = reason
				}
			}
		}
	})
	for _, subject := range slices.Sorted(maps.Keys(reasons)) {
		src.Skip(unguarded, subject, reasons[subject])
	}
}

// unknownImport says why a package of another module may hide consumers, if it may. builtOn is a client that it imports.
func unknownImport(pkg *packages.Package, builtOn string) (subject, reason string) {
	path, module := pkg.PkgPath, pkg.Module
	if majorVersion.ReplaceAllString(module.Path, "") == watermillModule && !module.Main {
		version := module.Version
		if module.Replace != nil {
			version = cmp.Or(module.Replace.Version, version)
		}
		var minor int
		if _, err := fmt.Sscanf(version, "v1.%d.", &minor); err != nil || minor > newestWatermill {
			return module.Path + "@" + version, fmt.Sprintf("the audit knows Watermill v1.0 to v1.%d, and may miss consumers on this version", newestWatermill)
		}
	}
	if clientAt(path) != nil {
		return "", ""
	}
	known := under(path, guardPkg) || strings.HasPrefix(path, watermillModule) || notAQueue.MatchString(path)
	for _, lib := range clients {
		for _, own := range lib.paths {
			if majorVersion.ReplaceAllString(path, "") == majorVersion.ReplaceAllString(own, "") {
				return path, "the audit does not know this version of the client, so its consumers are not listed"
			}
			// The other packages of a client's repository are its types, its drivers and the like.
			known = known || under(path, strings.Join(strings.SplitN(own, "/", 4)[:3], "/"))
		}
	}
	switch {
	case otherClients.MatchString(path) || !known && soundsLikeAQueue.MatchString(path):
		return path, "the package may take messages from a queue, and the audit does not know its calls"
	case !known && builtOn != "":
		return path, "the package is built on " + builtOn + ", and consumers that it starts are not listed"
	}
	return "", ""
}

// reportModules names the modules in the folders of patterns such as ./..., which the go command passes over in silence.
func (l *loaded) reportModules(src *audit.Source, patterns []string) {
	read := map[string]bool{}
	for _, pkg := range l.pkgs {
		if pkg.Module != nil {
			read[pkg.Module.Dir] = true
		}
	}
	for _, pattern := range patterns {
		root, recursive := strings.CutSuffix(pattern, "/...")
		if strings.HasPrefix(root, ".") {
			root = filepath.Join(l.dir, root)
		}
		if !recursive || !filepath.IsAbs(root) {
			continue
		}
		// The function returns no error but SkipDir.
		_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			switch name := filepath.Base(path); {
			case err != nil:
				src.Skip(unguarded, l.path(path), "the folder cannot be read")
			case entry.IsDir() && path != root && (name[0] == '.' || name[0] == '_' || slices.Contains([]string{"testdata", "vendor", "node_modules"}, name)):
				return filepath.SkipDir
			case name == "go.mod" && filepath.Dir(path) != root && !read[filepath.Dir(path)]:
				src.Skip(unguarded, l.path(filepath.Dir(path)), "the folder is a module of its own; run the audit there too")
			}
			return nil
		})
	}
}
