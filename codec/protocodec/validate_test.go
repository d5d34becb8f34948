package protocodec

import (
	"strings"
	"testing"

	"buf.build/gen/go/bufbuild/protovalidate/protocolbuffers/go/buf/validate"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/millguard/millguard/examples/bookings/pb"
)

func TestARuleThatCannotCompileIsFoundInAMessageThatIsOnlyHeld(t *testing.T) {
	file := protodesc.ToFileDescriptorProto(pb.File_bookings_proto)
	proto.SetExtension(file.GetMessageType()[1].GetField()[0].GetOptions(), validate.E_Field,
		&validate.FieldRules{Cel: []*validate.Rule{{Id: new("bad"), Expression: new("this +")}}})
	broken, err := protodesc.NewFile(file, protoregistry.GlobalFiles)
	if err != nil {
		t.Fatal(err)
	}
	if err := new(reader).compile(broken.Messages().ByName("BookRoom"), map[protoreflect.FullName]bool{}); err == nil || !strings.Contains(err.Error(), "bad") {
		t.Errorf("got %v", err)
	}
}
