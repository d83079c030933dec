# frozen_string_literal: true

require_relative 'identity'
require_relative 'seed'
require_relative 'wrapper'

module CriShimHook
  # Wraps the methods of Ruby's core that use the default generator or ENV, or can tell the pod's name.
  # A generator that the program makes with Random.new is not renewed. Its seed is a draw, which is reported.
  module Core
    # These read no variable, and only warn or raise.
    UNWRAPPED_ENV_METHODS = %i[clone dup freeze].freeze
    LOOKUPS = %i[[] fetch values_at slice].freeze
    # Enumerable's methods call each.
    COPIES = %i[each each_pair filter reject select except to_a to_h to_hash].freeze

    def self.install
      wrap_environment
      wrap_default_generator
      wrap_seeds
      wrap_commands
      # Other Ractors can read the marker only once it is frozen.
      Wrapper.forwarding(Ractor.singleton_class, :new, '::CriShimHook::Marker.share; CALL') if defined?(Ractor)
    end

    def self.wrap_environment
      (ENV.singleton_methods(false) - UNWRAPPED_ENV_METHODS - LOOKUPS).each do |name|
        note = 'state.note(:hostname) { ::CriShimHook::Identity.copied_for_name? }; ' if COPIES.include?(name)
        Wrapper.forwarding(ENV.singleton_class, name, "#{note}CALL")
      end
      body = 'state.note(:hostname) { Identity.variable?(arguments) }; CALL'
      LOOKUPS.each { |name| Wrapper.with_arguments(ENV.singleton_class, name, body) }
    end

    def self.wrap_default_generator
      %i[sample shuffle shuffle!].each do |name|
        Wrapper.with_arguments(Array, name, 'state.note_draw(arguments.last); CALL')
      end
      %i[bytes rand random_number seed].select { |name| Random.respond_to?(name) }.each do |name|
        Wrapper.forwarding(Random.singleton_class, name, 'state.note_draw(nil); CALL')
      end
      [Kernel, Kernel.singleton_class].each { |owner| Wrapper.forwarding(owner, :rand, 'state.note_draw(nil); CALL') }
    end

    def self.wrap_seeds
      [Kernel, Kernel.singleton_class, Random.singleton_class].each do |owner|
        Wrapper.with_arguments(owner, :srand, 'seed = CALL; state.record_srand(arguments, seed); seed')
      end
      # SecureRandom calls urandom.
      %i[urandom new_seed].each { |name| Wrapper.forwarding(Random.singleton_class, name, 'state.note(:random); CALL') }
      body = 'state.note(:random) { arguments.empty? || ::CriShimHook::Seed.accidental?(arguments[0]) }; CALL'
      Wrapper.with_arguments(Random, :initialize, body)
    end

    def self.wrap_commands
      Wrapper.with_arguments(Kernel, :`, 'state.note(:hostname) { Identity.command?(arguments[0]) }; CALL')
    end
  end
end
