//! The gRPC services, messages and enums, as a running controller describes them by reflection.

use std::collections::BTreeSet;

use prost::Message;
use prost_types::{DescriptorProto, EnumDescriptorProto, FileDescriptorProto};
use prost_types::{FieldDescriptorProto, ServiceDescriptorProto};
use tonic::transport::{Channel, Endpoint};
use tonic_reflection::pb::v1::ServerReflectionRequest;
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;
use tonic_reflection::pb::v1::server_reflection_response::MessageResponse;

use super::{assert_none_gone, released_programs, small_cluster};
use crate::harness::Programs;

async fn reflect(channel: &Channel, question: MessageRequest) -> MessageResponse {
    let request = ServerReflectionRequest { host: String::new(), message_request: Some(question) };
    let mut client = ServerReflectionClient::new(channel.clone());
    let replies = client.server_reflection_info(tokio_stream::once(request)).await;
    let mut replies = replies.expect("gRPC reflection is gone").into_inner();
    replies.message().await.unwrap().unwrap().message_response.unwrap()
}

/// The files that define the controller's services, and all that they import.
async fn served_files(channel: &Channel) -> Vec<FileDescriptorProto> {
    let answer = reflect(channel, MessageRequest::ListServices(String::new())).await;
    let MessageResponse::ListServicesResponse(list) = answer else { panic!("{answer:?}") };
    let mut questions = Vec::new();
    for service in list.service {
        questions.push(MessageRequest::FileContainingSymbol(service.name));
    }
    let mut files = Vec::new();
    while let Some(question) = questions.pop() {
        let answer = reflect(channel, question).await;
        let MessageResponse::FileDescriptorResponse(found) = answer else { panic!("{answer:?}") };
        for bytes in found.file_descriptor_proto {
            let file = FileDescriptorProto::decode(&bytes[..]).unwrap();
            questions.extend(file.dependency.iter().cloned().map(MessageRequest::FileByFilename));
            files.push(file);
        }
    }
    files
}

/// One line for each RPC, message, field and enum value, with all that a client relies on.
#[derive(Default)]
struct Protocol {
    lines: BTreeSet<String>,
}

impl Protocol {
    fn add_file(&mut self, file: &FileDescriptorProto) {
        for service in &file.service {
            self.add_service(file.package(), service);
        }
        for message in &file.message_type {
            self.add_message(file.package(), message);
        }
        for enumeration in &file.enum_type {
            self.add_enum(file.package(), enumeration);
        }
    }

    fn add_service(&mut self, scope: &str, service: &ServiceDescriptorProto) {
        let stream = |is_stream| if is_stream { "stream " } else { "" };
        for method in &service.method {
            let name = format!("{scope}.{}/{}", service.name(), method.name());
            let input = format!("{}{}", stream(method.client_streaming()), method.input_type());
            let output = format!("{}{}", stream(method.server_streaming()), method.output_type());
            self.lines.insert(format!("rpc {name}({input}) returns ({output})"));
        }
    }

    fn add_message(&mut self, scope: &str, message: &DescriptorProto) {
        let name = format!("{scope}.{}", message.name());
        self.lines.insert(format!("message {name}"));
        for field in &message.field {
            let kind = field_type(message, field);
            self.lines.insert(format!(
                "field {name}.{} = {}: {kind}",
                field.name(),
                field.number()
            ));
        }
        for nested in &message.nested_type {
            self.add_message(&name, nested);
        }
        for enumeration in &message.enum_type {
            self.add_enum(&name, enumeration);
        }
    }

    fn add_enum(&mut self, scope: &str, enumeration: &EnumDescriptorProto) {
        let name = format!("{scope}.{}", enumeration.name());
        for value in &enumeration.value {
            self.lines.insert(format!("enum value {name}.{} = {}", value.name(), value.number()));
        }
    }
}

fn field_type(message: &DescriptorProto, field: &FieldDescriptorProto) -> String {
    let mut kind = format!("{:?} {:?}{}", field.label(), field.r#type(), field.type_name());
    // A field that is declared `optional` is in a oneof of its own, so this covers that too.
    if let Some(index) = field.oneof_index {
        kind += &format!(" in oneof {}", message.oneof_decl[index as usize].name());
    }
    kind
}

async fn protocol(programs: Programs) -> BTreeSet<String> {
    let lab = small_cluster(programs);
    let address = format!("unix://{}", lab.path("ttccd.sock").display());
    let channel = Endpoint::from_shared(address).unwrap().connect().await.unwrap();
    let mut protocol = Protocol::default();
    for file in served_files(&channel).await {
        protocol.add_file(&file);
    }
    protocol.lines
}

#[tokio::test]
#[ignore = "needs TTCC_RELEASE"]
async fn no_rpc_field_or_enum_value_is_gone() {
    let released = protocol(released_programs()).await;
    assert_none_gone(
        "RPCs, fields or enum values",
        &released,
        &protocol(Programs::current()).await,
    );
}
