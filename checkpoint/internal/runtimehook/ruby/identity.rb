# frozen_string_literal: true

require_relative 'caller'

module CriShimHook
  # Tells the calls that ask for the pod's name or its address from other calls of the same methods.
  module Identity
    # The hook cannot tell a value that the manifest has set: to read the name from a file would be a finding.
    HAS_VARIABLE = ENV.key?('HOSTNAME')

    def self.variable?(names)
      HAS_VARIABLE && names.include?('HOSTNAME')
    end

    # Most copies of ENV are only for a child.
    def self.copied_for_name?
      paths = Caller.paths_since_loading
      return false unless HAS_VARIABLE && Caller.new(paths.first, 'copy').verdict(:hostname) == 'counts'

      State.current.watch_readers
      sources = paths.map { |path| Caller.source(path) }
      # Only the copier can have changed the keys' case.
      sources.first.match?(/['":]hostname\b/) || sources.any? { |source| source.include?('HOSTNAME') }
    end

    def self.command?(command)
      command.to_s.match?(%r{\A(\S*/)?hostname(\s|\z)})
    end

    def self.own_name?(host)
      "#{host}.".start_with?("#{::Socket.__send__(:cri_shim_original_gethostname)}.")
    end

    # A connected UDP socket has the address from which the pod would reach its peer.
    def self.routed?(socket)
      return false unless socket.getsockopt(:SOCKET, :TYPE).int == ::Socket::SOCK_DGRAM

      own = ::Addrinfo.new(socket.__send__(:cri_shim_original_getsockname))
      own.ip? && !own.ip_address.match?(/\A(0\.0\.0\.0\z|::1?\z|127\.)/)
    end

    # Extends the result of Etc.uname. Most callers want another of its fields.
    module Uname
      def [](key)
        State.current.note(:hostname) { key == :nodename }
        super
      end

      def fetch(key, *)
        State.current.note(:hostname) { key == :nodename }
        super
      end
    end
  end
end
