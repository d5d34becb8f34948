// Package loops takes messages without a router.
package loops

import (
	"context"
	"os"
	"os/exec"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/lambdaguard"
)

var guard, _ = millguard.New("loop")

func remove(msg *message.Message) ([]*message.Message, error) {
	return nil, os.Remove(string(msg.Payload))
}

func plain(ctx context.Context, pubSub *gochannel.GoChannel) {
	_ = exec.Command("only", "at", "start").Run()
	messages, _ := pubSub.Subscribe(ctx, "plain") // want kind=subscribe topic=plain status=unguarded hints=deletes_files:os.Remove
	go func() {
		for msg := range messages {
			_, _ = remove(msg)
		}
	}()
}

func guarded(ctx context.Context, sub message.Subscriber) {
	handle := guard.Middleware(remove)
	messages, _ := sub.Subscribe(ctx, "guarded") // want status=guarded hints~os.Remove
	for msg := range messages {
		if _, err := handle(msg); err != nil {
			msg.Nack()
		} else {
			msg.Ack()
		}
	}
}

func bypassed(ctx context.Context, sub message.Subscriber) {
	handle := guard.Middleware(remove)
	messages, _ := sub.Subscribe(ctx, "bypassed") // want status=unknown
	for msg := range messages {
		_, _ = handle(msg)
		_, _ = remove(msg)
	}
}

func consume(msg *message.Message) error { return os.Remove(string(msg.Payload)) }

func withRunner(ctx context.Context, client *sqs.Client) {
	runner := guard.Runner("jobs", consume)
	out, _ := client.ReceiveMessage(ctx, &sqs.ReceiveMessageInput{}) // want kind=sqs topic=jobs status=guarded guard=loop hints~os.Remove
	runner.Handle(ctx, message.NewMessage("", []byte(*out.Messages[0].Body)))
}

func inLambda() {
	_, _ = lambdaguard.New(guard, "events", consume) // want kind=runner topic=events status=guarded hints~os.Remove
}

func handsOn(ctx context.Context, sub message.Subscriber, work chan<- []byte) {
	messages, _ := sub.Subscribe(ctx, "work") // want status=unguarded unknown~hands_messages_on
	for msg := range messages {
		work <- msg.Payload
	}
}

type decorator struct{ message.Subscriber }

func (d decorator) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	return d.Subscriber.Subscribe(ctx, topic)
}

func poll(ctx context.Context, client *sqs.Client) {
	for {
		out, _ := client.ReceiveMessage(ctx, &sqs.ReceiveMessageInput{ // want kind=sqs topic=https://sqs.example/1/jobs status=unguarded hints~exec.Command
			QueueUrl: aws.String("https://sqs.example/1/jobs"),
		})
		for _, m := range out.Messages {
			_ = exec.Command(*m.Body).Run()
		}
	}
}

type receiver interface {
	ReceiveMessage(context.Context, *sqs.ReceiveMessageInput, ...func(*sqs.Options)) (*sqs.ReceiveMessageOutput, error)
}

func receive(ctx context.Context, client receiver) []types.Message {
	url := os.Getenv("QUEUE")
	out, _ := client.ReceiveMessage(ctx, &sqs.ReceiveMessageInput{QueueUrl: &url}) // want kind=sqs topic= expr=&url hints~os.Remove
	return out.Messages
}

func work(ctx context.Context, client receiver) {
	for _, m := range receive(ctx, client) {
		_ = os.Remove(*m.Body)
	}
}
