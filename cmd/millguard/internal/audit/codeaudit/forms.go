package codeaudit

import (
	"go/types"
	"slices"
)

// form is a way of starting to consume.
type form int

const (
	noForm         form = iota
	routerForm          // Router.AddHandler and its kin.
	guardForm           // Guard.AddHandler and its kin.
	runnerForm          // Guard.Runner and lambdaguard.New.
	cqrsOneForm         // A processor's AddHandler.
	cqrsManyForm        // A processor's AddHandlers.
	cqrsGroupForm       // AddHandlersGroup.
	cqrsOldForm         // NewCommandProcessor and NewEventProcessor, which take the handlers.
	cqrsFacadeForm      // NewFacade.
	subscribeForm       // Subscriber.Subscribe.
	clientForm          // A call from the table of clients.
)

// formOf recognises a function by its name and signature, so that it is found behind a user's own interface too.
func formOf(fn *types.Func) form {
	if fn == nil || fn.Pkg() == nil {
		return noForm
	}
	switch {
	case is(fn, cqrsPkg, "NewCommandProcessor", "NewEventProcessor"):
		return cqrsOldForm
	case is(fn, cqrsPkg, "NewFacade"):
		return cqrsFacadeForm
	case is(fn, guardPkg, "Guard.Runner"), is(fn, lambdaPkg, "New"):
		return runnerForm
	}
	if lib, _ := clientCallOf(fn); lib != nil {
		return clientForm
	}
	receiver, params, results := fn.Signature().Recv(), fn.Signature().Params(), fn.Signature().Results()
	if receiver == nil || params.Len() == 0 || results.Len() == 0 {
		return noForm
	}
	name, first, last := fn.Name(), params.At(0).Type(), params.At(params.Len()-1).Type()
	if name == "Subscribe" && params.Len() == 2 && isMessages(results.At(0).Type()) {
		return subscribeForm
	}
	// A user's own method of the same name is a wrapper, and the call inside it is the one that counts.
	if !types.IsInterface(receiver.Type()) && !slices.Contains([]string{messagePkg, cqrsPkg, guardPkg}, fn.Pkg().Path()) {
		return noForm
	}
	if slice, ok := last.(*types.Slice); ok {
		last = slice.Elem()
	}
	lastPkg, _ := typeName(last)
	adds := name == "AddHandler" || name == "AddConsumerHandler" || name == "AddNoPublisherHandler"
	switch {
	case adds && lastPkg == messagePkg && params.Len() >= 4 && isText(first):
		return routerForm
	case adds && lastPkg == messagePkg && params.Len() >= 4 && isType(first, messagePkg, "Router"):
		return guardForm
	case lastPkg != cqrsPkg:
		return noForm
	}
	return map[string]form{"AddHandler": cqrsOneForm, "AddHandlers": cqrsManyForm, "AddHandlersGroup": cqrsGroupForm}[name]
}

// isConstructor reports whether fn is one of Watermill's that make a router, a processor or a cqrs handler.
func isConstructor(fn *types.Func) bool {
	return is(fn, messagePkg, "NewRouter", "NewDefaultRouter") || makesProcessor(fn) || makesHandler(fn)
}

func makesProcessor(fn *types.Func) bool {
	return is(fn, cqrsPkg, "NewCommandProcessorWithConfig", "NewEventProcessorWithConfig", "NewEventGroupProcessorWithConfig")
}

func makesHandler(fn *types.Func) bool {
	return is(fn, cqrsPkg, "NewCommandHandler", "NewEventHandler", "NewGroupEventHandler") ||
		is(fn, replyPkg, "NewCommandHandler", "NewCommandHandlerWithResult")
}

func isMessage(t types.Type) bool { return isType(t, messagePkg, "Message") }

func isMessages(t types.Type) bool {
	channel, ok := t.Underlying().(*types.Chan)
	return ok && isMessage(channel.Elem())
}

func isReceiveInput(t types.Type) bool {
	return isType(t, "github.com/aws/aws-sdk-go-v2/service/sqs", "ReceiveMessageInput") ||
		isType(t, "github.com/aws/aws-sdk-go/service/sqs", "ReceiveMessageInput")
}
