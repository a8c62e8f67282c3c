#include "interruption.h"

#include <pthread.h>

#include <exception>
#include <utility>

#include "report/console.h"

namespace solgemm::cli {

OnInterruption::OnInterruption(std::function<void()> save, std::function<void()> report) {
  sigemptyset(&signals_);
  sigaddset(&signals_, SIGRTMIN);  // the destructor's, to end the wait
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    if (action.sa_handler != SIG_IGN) sigaddset(&signals_, signal);  // as under nohup
  }
  pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
  watcher_ = std::thread([this, save = std::move(save), report = std::move(report)] {
    int signal = 0;
    if (sigwait(&signals_, &signal) != 0 || signal == SIGRTMIN) return;
    try {
      save();
      pthread_sigmask(SIG_UNBLOCK, &signals_, nullptr);
      report();
    } catch (const std::exception& error) {
      complain(error.what());
    }
    pthread_sigmask(SIG_UNBLOCK, &signals_, nullptr);
    std::raise(signal);
  });
}

OnInterruption::~OnInterruption() {
  pthread_kill(watcher_.native_handle(), SIGRTMIN);
  watcher_.join();
  pthread_sigmask(SIG_UNBLOCK, &signals_, nullptr);
}

}  // namespace solgemm::cli
