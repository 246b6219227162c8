#include "server/text/calls.h"

namespace lw::server {
namespace {

const char* routes_of(TextTask task) {
  if (task == TextTask::Embedding) return "/v1/embeddings";
  return task == TextTask::Reranking ? "/rerank" : "/v1/completions and /v1/chat/completions";
}

// Text Embeddings Inference serves one model, so its clients name none.
std::string only_model_for(TextTask task, Repository& repository) {
  std::vector<std::string> names = repository.text_models();
  std::erase_if(names, [&](const std::string& name) {
    if (repository.awaits_loading(name)) return false;
    const std::shared_ptr<const TextModel> model = repository.find(name, "")->text;
    return !model || model->task != task;
  });
  if (names.empty()) refuse(Status::NotFound, "no model is served at {}", routes_of(task));
  if (names.size() > 1) refuse(Status::Invalid, "the request needs a \"model\": one of {}", join(names, ", ", quote));
  return names[0];
}

template <typename Request>
Request admitted(Request request, TextTask task, Repository& repository, Admission& admission) {
  if (request.model.empty()) request.model = only_model_for(task, repository);
  // Clients name a model of the hub with its owner.
  const std::string name = request.model.substr(request.model.rfind('/') + 1);
  repository.load_on_demand(name);
  admission.choose(repository.find(name, ""));
  const ServedModel& served = admission.served();
  if (!served.text) refuse(Status::Invalid, "{} takes no text: {}", quote(name), served.why_no_text);
  if (served.text->task != task)
    refuse(Status::Invalid, "{} is served at {}", quote(name), routes_of(served.text->task));
  admission.enter();
  return request;
}

std::string answer_admitted(Verb verb, std::string_view body, Repository& repository, Admission& admission,
                            const TextClient& client) {
  if (verb == Verb::Embed)
    return embed(admitted(decode_embedding_request(body), TextTask::Embedding, repository, admission), admission,
                 client);
  if (verb == Verb::Rerank)
    return rerank(admitted(decode_rerank_request(body), TextTask::Reranking, repository, admission), admission, client);
  return complete(
      admitted(decode_completion_request(body, verb == Verb::Chat), TextTask::Generation, repository, admission),
      admission, client);
}

}  // namespace

std::string answer_text(Service& service, Verb verb, std::string_view body, const TextClient& client) {
  Admission admission(service);
  try {
    std::string answer = answer_admitted(verb, body, service.repository(), admission, client);
    admission.outcome.status = Status::Ok;
    return answer;
  } catch (const std::exception&) {
    admission.outcome.status = current_failure().status();
    throw;
  }
}

}  // namespace lw::server
