# frozen_string_literal: true

require_relative 'state'

module CriShimHook
  # Makes every method that uses the default generator or ENV check for a restore first.
  # Generators that the program makes with Random.new are left alone.
  #
  # The wrappers use aliases, because a prepended module recurses forever once a library aliases the same method.
  # They are compiled from text, because only the main Ractor may call a method that was made from a block.
  module Wrappers
    # These read no variable, and only warn or raise.
    UNWRAPPED_ENV_METHODS = %i[clone dup freeze].freeze
    # An alias must be a name that can be called.
    OPERATOR_NAMES = { '[]': 'get', '[]=': 'set' }.freeze

    def self.install
      wrap(ENV.singleton_class, ENV.singleton_methods(false) - UNWRAPPED_ENV_METHODS)
      wrap(Array, %i[sample shuffle shuffle!])
      wrap(Random.singleton_class, %i[bytes rand random_number seed].select { |name| Random.respond_to?(name) })
      wrap(Kernel, %i[rand])
      wrap(Kernel.singleton_class, %i[rand])
      [Kernel, Kernel.singleton_class, Random.singleton_class].each { |owner| wrap_srand(owner) }
    end

    def self.wrap(owner, names)
      names.each do |name|
        redefine(owner, name, '...') { |original| "#{original}(...)" }
      end
    end

    def self.wrap_srand(owner)
      redefine(owner, :srand, '*arguments') do |original|
        "#{original}(*arguments).tap { |seed| ::CriShimHook::State.current.record_srand(arguments, seed) }"
      end
    end

    # The block gets the original method's new name, and returns the code that calls it.
    def self.redefine(owner, name, parameters)
      original = "cri_shim_original_#{OPERATOR_NAMES.fetch(name, name)}"
      visibility = owner.private_method_defined?(name) ? 'private' : 'public'
      owner.alias_method(original, name)
      owner.module_eval(<<~RUBY, __FILE__, __LINE__ + 1)
        private :#{original}                    # private :cri_shim_original_rand
        #{visibility}                           # public
        def #{name}(#{parameters})              # def rand(...)
          ::CriShimHook::State.current.refresh  #   ::CriShimHook::State.current.refresh
          #{yield original}                     #   cri_shim_original_rand(...)
        end                                     # end
      RUBY
    end
  end
end
